import pytest

import handoffs as hf
from handoffs.ledger.location import locate


def test_the_default_is_at_the_project_root_and_ignored_by_git(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "deep").mkdir()
    monkeypatch.chdir(tmp_path / "deep")
    monkeypatch.delenv("HANDOFFS_LEDGER")
    hf.run_sync(hf.worker(lambda: 1))
    assert (tmp_path / ".handoffs/ledger.db").exists()
    assert (tmp_path / ".handoffs/.gitignore").read_text() == "*\n"


def test_an_argument_wins_over_the_environment_and_may_be_a_folder(ledger, tmp_path):
    assert (locate(None), locate(tmp_path)) == (ledger, tmp_path / "ledger.db")


@pytest.mark.parametrize("location", [":memory:", "mysql://app:hunter2@db/prod"])
def test_an_unsupported_location_is_refused_without_showing_its_password(location):
    with pytest.raises(hf.UsageError, match="not supported") as refusal:
        locate(location)
    assert "hunter2" not in str(refusal.value)
