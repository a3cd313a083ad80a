import pytest

ONE = """
    @hf.flow
    async def one():
        return await hf.ask("Go on?")
"""
TWO = """
    @hf.flow
    async def two():
        return 2
"""


@pytest.mark.parametrize(
    ("source", "spec", "says"),
    [
        (ONE, "absent.py", "There is no file absent.py"),
        (ONE, "long" * 100 + ":one", "There is no file"),
        (ONE, "flows.py:other", "has no flow 'other'. It has: one."),
        (ONE + TWO, "flows.py", "several flows: one, two"),
        ("", "flows.py", "has no flow. Put @hf.flow"),
        ("import absent_package", "flows.py", "No module named 'absent_package'"),
        ("def broken(:", "flows.py", "flows.py:12"),
        ("raise SystemExit(0)", "flows.py", "exits when it is imported"),
    ],
)
def test_a_file_that_gives_no_flow_gets_one_message_and_no_ledger(cli, ledger, source, spec, says):
    cli.write(source)
    message = cli.refused("run", spec)
    assert says in message
    assert "/handoffs/cli/" not in message
    assert not ledger.parent.exists()


def test_a_files_own_flow_is_the_default_and_its_siblings_can_be_imported(cli):
    cli.write(TWO, "app/parts.py")
    source = "from parts import two\n@hf.flow\nasync def whole():\n    return await two() + 1"
    cli.write(source, "app/types.py")  # named like a standard module, too
    assert cli("run", "app/types.py").out == "3\n"


def test_a_file_in_a_package_can_use_relative_imports(cli):
    cli.write(TWO, "app/__init__.py")
    cli.write("from . import two", "app/main.py")
    assert cli("run", "app/main.py").out == "2\n"


def test_a_run_whose_file_moved_resumes_from_the_new_one(cli):
    cli.write(ONE)
    (item,) = cli.json("run", "flows.py", "--id", "a", code=3)["inbox"]
    (cli.folder / "flows.py").rename(cli.folder / "moved.py")
    done = cli("answer", item["id"], "yes", "--resume", code=2)
    assert "Recorded" in done.err
    assert "which is gone" in done.err
    assert cli("resume", "a", "moved.py").out == "yes\n"
