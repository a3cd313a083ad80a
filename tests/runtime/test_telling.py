from handoffs.runtime.telling import tell_name


def test_a_tools_name_is_one_that_every_provider_takes():
    names = ["git_log-2", "mail.send", "1password_read", "a" * 70]
    assert list(map(tell_name, names)) == ["git_log-2", "mail_send", "_1password_read", "a" * 64]
