import signal

ASKS = """
    deps = {deps!r}

    @hf.flow
    async def {name}():
        return [await hf.ask("Go on?"), hf.current().deps]
"""


def answered(cli, file, run):
    (item,) = cli.json("run", file, "--id", run, code=3)["inbox"]
    cli("answer", item["id"], "yes")


def test_once_continues_each_run_from_its_own_file_with_its_own_deps(cli):
    for name in ("one", "two"):
        cli.write(ASKS.format(deps=name, name="same_name"), f"{name}/flows.py")
        answered(cli, f"{name}/flows.py", name)
    values = {each["run"]: each["value"] for each in cli.json("runner", "--once")}
    assert values == {"one": ["yes", "one"], "two": ["yes", "two"]}


def test_a_run_whose_files_deps_have_changed_waits_until_they_are_replaced(cli):
    cli.write(ASKS.format(deps={"db": "staging"}, name="tidy"))
    answered(cli, "flows.py", "r")
    cli.write(ASKS.format(deps={"db": "production"}, name="tidy"))
    assert cli("runner", "--once", code=1).err.count("deps.db differs") == 1
    assert "deps.db differs" in " ".join(cli("runs").out.split())
    assert "handoffs resume r --replace-deps" in " ".join(cli("show", "r").out.split())
    assert "--replace-deps" in cli.refused("resume", "r")
    assert cli.json("resume", "r", "--replace-deps")["value"] == ["yes", {"db": "production"}]


def test_a_run_that_cannot_go_on_is_named_once_and_holds_up_no_other(cli):
    for name in ("gone", "kept"):
        cli.write(ASKS.format(deps=None, name=name), f"{name}.py")
        answered(cli, f"{name}.py", name)
    (cli.folder / "gone.py").unlink()
    assert cli("runner", "--once", code=1).err.count("which is gone") == 1
    assert {run["id"]: run["status"] for run in cli.json("runs")} == {
        "gone": "ready",
        "kept": "completed",
    }


def test_a_flow_never_gets_another_folders_module(cli):
    for name in ("one", "two"):
        cli.write(f"deps = {name!r}", f"{name}/helpers.py")
        source = ASKS.format(deps=None, name=name) + "\n    from helpers import deps"
        cli.write(source, f"{name}/{name}.py")
    assert "both have a module helpers" in cli.refused("runner", "one/one.py", "two/two.py")


def test_it_waits_for_answers_and_orphans_of_its_own_flows_until_stopped(cli):
    cli.write(ASKS.format(deps=None, name="other"), "other.py")
    cli.write("""
        @hf.flow
        async def dies_once():
            if not has_crashed():
                os.kill(os.getpid(), 9)
            return await hf.ask("Go on?")

        def has_crashed():
            note("entered")
            return len(open("notes").readlines()) > 1
    """)
    runner = cli.start("runner", "flows.py")
    runner.expect("Watching runs of dies_once")
    answered(cli, "other.py", "not ours")
    cli("run", "flows.py", "--id", "a", code=-9)
    runner.expect("Run a waits for a person")
    cli("answer", cli.json("inbox")[0]["id"], "yes")
    runner.expect("Run a: completed")
    runner.process.send_signal(signal.SIGTERM)
    assert runner.wait() == 0
    assert cli.json("show", "not ours")["status"] == "ready"
