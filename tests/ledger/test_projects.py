"""A flow has one ledger, from whichever folder it is run."""

import json
import re
import shlex
import subprocess
import sys
import textwrap

import pytest

from handoffs.ledger import projects
from tests.support import PATIENCE_S

FLOWS = """
    import pathlib
    import handoffs as hf
    from handoffs.testing import ScriptedModel

    @hf.effect(key=lambda order: order, approval=lambda order: order == "large")
    def pay(order: str) -> None:
        with open(pathlib.Path(__file__).with_name("paid"), "a") as file:
            print(order, file=file)

    @hf.flow
    async def refund(order: str = "small"):
        await pay(order)
"""
AGENT = FLOWS + '    clerk = hf.Agent("clerk", model=ScriptedModel("Hello."))\n'
RUN = "import handoffs as hf, flows; print(hf.run_sync(flows.refund, {!r}).reason.message)"
APPROVE = """
    import asyncio
    import handoffs as hf

    async def main():
        async with hf.Runtime() as runtime:
            print(len([await runtime.approve(item.id) for item in await runtime.inbox()]))

    asyncio.run(main())
"""


class Machine:
    """The project `app`, whose flows any program can import, and the unrelated one `cron`."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("app/pyproject.toml", "cron/.git"):
            self.write(name, "")
        self.flows = self.write("app/flows.py", FLOWS)

    def write(self, name, source):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        return path

    def python(self, folder, *words, code=0):
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=self.folder / folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == code, done.stderr
        return done.stdout + done.stderr

    def handoffs(self, folder, *words, code=0):
        return self.python(folder, "-m", "handoffs", *words, code=code)

    def paste(self, folder, said, pattern, code=0):
        return self.handoffs(folder, *shlex.split(re.search(pattern, said)[1]), code=code)

    @property
    def ledgers(self):
        return sorted(
            str(it.parents[1].relative_to(self.folder)) for it in self.folder.rglob("*.db")
        )

    @property
    def paid(self):
        return (self.folder / "app/paid").read_text().split()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.delenv("HANDOFFS_LEDGER")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "app"), prepend=":")
    return Machine(tmp_path)


def test_every_way_to_run_a_flow_finds_its_projects_ledger(machine):
    machine.handoffs("cron", "run", machine.flows)
    machine.handoffs("cron", "run", machine.write("cron/jobs.py", "from flows import refund"))
    machine.python("cron", machine.write("cron/nightly.py", RUN.format("small")))
    machine.python("app", "-c", RUN.format("small"))
    assert (machine.paid, machine.ledgers) == (["small"], ["app"])


def test_an_agent_is_of_the_project_that_makes_it(machine):
    machine.write("app/flows.py", AGENT)
    machine.python("cron", "-c", "import handoffs as hf, flows; hf.run_sync(flows.clerk, 'Hi')")
    assert machine.ledgers == ["app"]


@pytest.mark.parametrize(
    ("script", "first"), [("app/approve.py", ""), ("cron/approve.py", "\n    import flows")]
)
def test_a_runtime_with_no_flows_has_the_programs_ledger(machine, script, first):
    machine.python("cron", "-c", RUN.format("large"))
    assert machine.python("cron", machine.write(script, first + APPROVE)) == "1\n"
    machine.handoffs("cron", "runner", "--once", machine.flows)
    assert (machine.paid, machine.ledgers) == (["large"], ["app"])


def test_the_commands_that_are_printed_work_from_where_the_user_is(machine):
    said = machine.python("cron", "-c", RUN.format("large"))
    machine.paste("cron", said, "`handoffs (deny .*?)`")
    said = machine.handoffs("cron", "run", machine.flows, "--id", "r", "--", "large", code=3)
    machine.paste("cron", said, "handoffs (approve .*)")
    said = machine.handoffs("cron", "run", machine.flows, "--id", "r", "--", "other", code=2)
    machine.paste("cron", said, "`handoffs (show .*?)`")
    assert machine.paid == ["large"]
    machine.handoffs("cron", "resume", "r", machine.flows)
    assert "--ledger" not in machine.handoffs("app", "run", machine.flows, "--id", "r", "large")


def test_a_ledger_that_has_the_projects_runs_is_never_passed_over(machine):
    machine.handoffs("cron", "run", machine.flows, "--ledger", ".handoffs/")
    machine.write("app/other.py", FLOWS.replace("def refund", "def other"))
    assert "HANDOFFS_LEDGER=" in machine.python("cron", "-c", RUN.format("small"), code=1)
    said = machine.handoffs("cron", "run", "../app/other.py", code=2)
    assert machine.ledgers == ["cron"]
    machine.paste("cron", said, "`handoffs (copy .*?)`")
    machine.handoffs("cron", "run", machine.flows)
    assert machine.paid == ["small"]


def test_an_unrelated_projects_ledger_is_passed_over_though_its_names_are_the_same(machine):
    machine.write("app/flows.py", AGENT)
    machine.write("cron/theirs.py", AGENT)
    run = (
        "import handoffs as hf, {0}; hf.run_sync({0}.refund, 'large'); hf.run_sync({0}.clerk, 'Hi')"
    )
    for module in ("theirs", "flows"):
        machine.python("cron", "-c", run.format(module))
    assert [len(json.loads(machine.handoffs(it, "runs", "--json"))) for it in machine.ledgers] == [
        2,
        2,
    ]


def test_a_script_with_no_flows_does_not_overlook_the_requests_of_the_current_folder(machine):
    machine.handoffs("app", "run", machine.flows, "large", code=3)
    script = machine.write("cron/approve.py", APPROVE)
    assert "HANDOFFS_LEDGER=" in machine.python("app", script, code=1)


def test_one_runtime_gives_no_flow_another_projects_ledger(machine):
    script = """
        import asyncio, flows, sys
        import handoffs as hf

        @hf.flow
        async def own(): ...

        async def main():
            async with hf.Runtime(flows=[own, flows.refund][: int(sys.argv[1])]) as runtime:
                await runtime.start(flows.refund)

        asyncio.run(main())
    """
    script = machine.write("cron/service.py", script)
    assert "flows=[refund]" in machine.python("cron", script, 1, code=1)
    assert "two projects" in machine.python("cron", script, 2, code=1)


def test_installed_flows_and_those_with_no_file_belong_to_the_program(machine, monkeypatch):
    installed = machine.write("env/site-packages/flows.py", FLOWS)
    monkeypatch.setenv("PYTHONPATH", str(installed.parent), prepend=":")
    machine.python("app", machine.write("cron/nightly.py", RUN.format("small")))
    assert machine.ledgers == ["cron"]
    machine.write("notes/.git", "")
    machine.python("notes", "-c", "import handoffs as hf; hf.run_sync(hf.worker(lambda: 1))")
    assert machine.ledgers == ["cron", "notes"]


def test_an_installed_command_has_the_project_of_its_environment(machine, monkeypatch):
    script = machine.write("app/.venv/bin/nightly", "")
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script), raising=False)
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    monkeypatch.setattr(sys, "base_prefix", "/usr")
    monkeypatch.setattr(sys, "prefix", str(script.parents[1]))
    assert projects.program_project() == machine.folder / "app"


def test_with_no_mark_of_a_project_the_folder_of_the_top_package_is_one(tmp_path, monkeypatch):
    monkeypatch.setattr(projects, "root_above", lambda folder: None)
    (tmp_path / "shop/flows").mkdir(parents=True)
    for name in ("shop/__init__.py", "shop/flows/__init__.py"):
        (tmp_path / name).touch()
    assert projects.project_of(str(tmp_path / name)) == tmp_path


def test_a_test_that_moves_to_another_folder_leaves_the_projects_ledger_alone(machine):
    test = """
        import handoffs as hf, flows

        def test_refund(monkeypatch):
            monkeypatch.chdir("../cron")
            assert hf.run_sync(flows.refund).status == "completed"
    """
    machine.python(
        "app", "-m", "pytest", "-p", "no:cacheprovider", machine.write("app/test_it.py", test)
    )
    assert machine.ledgers == ["cron"]


@pytest.mark.parametrize("is_by_hand", [True, False])
def test_a_script_in_no_project_uses_a_folder_that_was_made_for_it(machine, is_by_hand):
    (machine.folder / "app/pyproject.toml").unlink()
    if is_by_hand:
        (machine.folder / "cron/.handoffs").mkdir()
    for _ in range(2):
        machine.python("cron", "-c", RUN.format("small"))
    assert machine.ledgers == ["cron" if is_by_hand else "app"]
