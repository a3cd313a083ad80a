import pytest

from handoffs.runtime import runs
from tests.adapters.wrapping.frameworks import Provider


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(runs, "LINGER_S", 3600)  # a run that does not park at once never does
    scripted = Provider()
    yield scripted
    scripted.close()
