import contextlib
from pathlib import Path

import pytest

from handoffs.runtime import runs
from tests.providers import Provider
from tests.services.missing import give_up
from tests.services.postgres import HOW_TO_INSTALL, NO_ROWS, NO_TABLES, Postgres, find_programs
from tests.support import Programs

# Every test below these runs once on each store. Any other can ask for one, or both, with
# `@pytest.mark.parametrize("ledger", ["postgres"], indirect=True)`.
ON_BOTH_STORES = ("ledger/test_store.py", "runtime/effects", "adapters/wrapping/test_contract.py")


def pytest_generate_tests(metafunc):
    path = metafunc.definition.path
    if any(path.is_relative_to(Path(__file__).parent / each) for each in ON_BOTH_STORES):
        metafunc.parametrize("ledger", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(autouse=True)
def ledger(request, tmp_path, monkeypatch):
    """Each test has a ledger of its own, which its subprocesses share."""
    if getattr(request, "param", "sqlite") == "postgres":
        fresh = request.getfixturevalue("postgres").borrowed(NO_ROWS)
    else:
        fresh = contextlib.nullcontext(tmp_path / "ledger" / "ledger.db")
    with fresh as place:
        monkeypatch.setenv("HANDOFFS_LEDGER", str(place))
        monkeypatch.setenv("HANDOFFS_HOME", str(tmp_path / "home"))
        yield place


@pytest.fixture(scope="session")
def postgres():
    """One server for all tests. A test may restart it, and leaves it running."""
    if not find_programs():
        give_up(HOW_TO_INSTALL)
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """A database with no tables, in which a test may change anything."""
    with postgres.borrowed(NO_TABLES) as url:
        yield url


@pytest.fixture
def programs(tmp_path):
    started = Programs(tmp_path)
    yield started
    started.end_all()


@pytest.fixture
def provider(monkeypatch, quick_retries):
    """A scripted model on loopback. A request that breaks its provider's rules fails the test."""
    monkeypatch.setattr(runs, "LINGER_S", 3600)  # a run that does not park at once never does
    scripted = Provider()
    yield scripted
    scripted.close()
    assert not scripted.violations


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr("handoffs.llm.call.FIRST_BACKOFF_S", 0.001)
    monkeypatch.setattr("handoffs.runtime.faults._DEFAULT_PAUSE_S", 0.001)
