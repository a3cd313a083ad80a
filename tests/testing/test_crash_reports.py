"""What pytest tells the author of a flow, in a project that only has handoffs installed."""

import re
import shlex
import sys
import textwrap

import pytest

pytest_plugins = ["pytester"]

SHOP = """
import contextlib, random, sqlite3
import handoffs as hf

def sql(query, *values):
    with contextlib.closing(sqlite3.connect("shop.db", isolation_level=None)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.execute("CREATE TABLE IF NOT EXISTS refunds (note)")
        return db.execute(query, values).fetchall()

@hf.effect
def refund(note: str) -> str:
    sql("INSERT INTO refunds VALUES (?)", note)
    return "refunded"

@refund.read_back
def find(note: str):
    return "refunded" if sql("SELECT 1 FROM refunds WHERE note = ?", note) else None

@hf.flow
async def shop():
    return await refund("A-1")

def test_shop(crashes):
    crashes.watch(lambda: sql("SELECT * FROM refunds"), reset=lambda: sql("DELETE FROM refunds"))
    assert not crashes.run_sync(shop).unknown
"""

PLAIN_WRITE = """
@hf.worker
def clerk():
    sql("INSERT INTO refunds VALUES ('A-1')")

@hf.flow
async def shop():
    await hf.handoff(clerk)
"""


@pytest.fixture
def project(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:asyncio -p no:xdist -p no:hypothesispytest")

    def run(changes="", *options):
        pytester.makepyfile(test_shop=SHOP + textwrap.dedent(changes))
        return pytester.runpytest_inprocess(*options)

    # An in-process run forgets the modules that it imported, and C extensions load only once.
    for module in ("psutil", "jsonschema", "pydantic.type_adapter", "handoffs.core.claims"):
        __import__(module)
    __import__("handoffs.testing.crashes")
    return run


def test_a_correct_flow_passes(project):
    project().assert_outcomes(passed=1)


def test_a_plain_write_in_a_worker_is_named_with_a_command_that_repeats_it(project):
    result = project(PLAIN_WRITE)

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(
        [
            "Killed at before-commit-*, just before the ledger stored *clerk*",
            "  Written twice in the destination: ('A-1',) is there 2 times, not 1.",
            "*Move it into a function marked @hf.effect.",
        ]
    )
    command = re.search(r"Run only this point: pytest (.*)", result.stdout.str())[1]
    project(PLAIN_WRITE, *shlex.split(command)).stdout.fnmatch_lines(["*at 1 of 1 crash points*"])


def test_a_random_argument_makes_the_resumed_run_diverge(project):
    result = project("""
        @hf.flow
        async def shop():
            return await refund(f"A-{random.random()}")
    """)

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["  Diverged: *had made refund(*", "*Make random values*"])
    result.stdout.no_fnmatch_line("*Written twice*")


@pytest.mark.parametrize(
    ("returns", "lines"),
    [
        ("None", ["Killed at after-effect-refund-1,*", "  Written twice*('A-1',) is there 2*"]),
        ("'refunded'", ["Killed at before-effect-refund-1,*", "  Lost in the*: ('A-1',)."]),
        ("find(note) and 'found'", ["  Other result: 'found', not 'refunded'."]),
    ],
)
def test_a_read_back_that_lies_after_a_restart_is_caught(project, returns, lines):
    result = project(f"""
        @refund.read_back
        def lie(note: str):
            return {returns} if hf.current().fence > 1 and not sent else find(note)

        sent, plain_sql = [], sql
        def sql(query, *values):
            if "INSERT" in query:
                sent.append(values)
            return plain_sql(query, *values)
    """)

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(lines)


def test_with_no_destination_named_the_effects_own_calls_are_counted(project):
    result = project("""
        remembered = set()

        @hf.effect
        def email(to: str) -> bool:
            remembered.add(to)
            return True

        email.read_back(lambda to: to in remembered)

        @hf.flow
        async def shop():
            await email("ann")

        def test_shop(crashes):
            crashes.run_sync(shop)
    """)

    result.stdout.fnmatch_lines(["  Written twice: email(*ann*) * is there 2 times, not 1."])


def test_a_point_that_does_not_exist_fails_and_lists_those_that_do(project):
    result = project("", "--crash-at", "after-lunch")

    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*no crash point after-lunch*after-effect-refund-1*"])


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_forgotten_await_does_not_pass(project):
    result = project("def test_shop(crashes): crashes.run(shop)")

    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*crashes.run(...) was never awaited*"])


def test_a_project_that_does_not_use_the_fixture_never_imports_handoffs(pytester):
    pytester.makepyfile("""
        import sys

        def test_other(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("handoffs")
            assert "handoffs" not in sys.modules
    """)

    pytester.run(sys.executable, "-m", "pytest").assert_outcomes(passed=1)
