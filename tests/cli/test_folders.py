"""A run goes on in the folder where it began, wherever the command is typed."""

import signal

FLOW = """
    @hf.flow
    async def reads(name: str = "data"):
        await hf.ask("Go on?")
        if name == "slow":
            await until_file("never")
        return pathlib.Path(name).read_text()
"""


def park(cli, run, folder, *args):
    """Start a run in a folder of its own, and return its question's id."""
    home = cli.folder
    cli.write(FLOW)
    (home / "data").write_text("wrong")
    cli.folder = home / folder
    cli.folder.mkdir(exist_ok=True)
    (cli.folder / "data").write_text(folder)
    (item,) = cli.json("run", "../flows.py", "--id", run, "--", *args, code=3)["inbox"]
    cli.folder = home
    return item["id"]


def test_each_way_to_continue_a_run_goes_to_its_folder(cli):
    assert cli.json("answer", park(cli, "a", "right"), "yes", "--resume")["value"] == "right"
    cli("answer", park(cli, "b", "right"), "yes")
    assert "from that folder" in cli.refused("run", "flows.py", "--id", "b", "--", "right/data")
    assert cli.json("run", "flows.py", "--id", "b")["value"] == "right"


def test_a_run_whose_folder_has_moved_waits_to_be_told_where(cli):
    cli("answer", park(cli, "a", "old"), "yes")
    (cli.folder / "old").rename(cli.folder / "new")
    assert "--here" in cli.refused("resume", "a")
    assert cli("runner", "--once", code=1).err.count("--here") == 1
    cli.folder /= "new"
    assert cli.json("resume", "a", "../flows.py", "--here")["value"] == "old"


def test_one_runner_continues_the_runs_of_several_folders_each_in_its_own(cli):
    for name in ("one", "two"):
        cli("answer", park(cli, name, name), "yes")
    done = cli.json("runner", "flows.py", "--once")
    assert {each["run"]: each["value"] for each in done} == {"one": "one", "two": "two"}


def test_stopping_a_runner_stops_its_work_in_other_folders(cli):
    cli("answer", park(cli, "a", "one", "slow"), "yes")
    runner = cli.start("runner")
    runner.expect("Continuing run a")
    runner.process.send_signal(signal.SIGTERM)
    assert runner.wait() == 0
    assert cli.json("runs")[0]["orphaned"]
