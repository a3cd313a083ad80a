import pytest

from tests.ledger.postgres.proxy import Proxy


@pytest.fixture(autouse=True)
def ledger(postgres_url, monkeypatch):
    monkeypatch.setenv("HANDOFFS_LEDGER", postgres_url)
    return postgres_url


@pytest.fixture
async def proxy(ledger):
    async with Proxy(ledger) as proxy:
        yield proxy
