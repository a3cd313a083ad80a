import pytest

from tests.support import Programs


@pytest.fixture(autouse=True)
def ledger(tmp_path, monkeypatch):
    """Each test has a ledger of its own, which its subprocesses share."""
    path = tmp_path / "ledger" / "ledger.db"
    monkeypatch.setenv("HANDOFFS_LEDGER", str(path))
    return path


@pytest.fixture
def programs(tmp_path):
    started = Programs(tmp_path)
    yield started
    started.end_all()
