import pytest

from handoffs.ledger.location import open_store
from tests.ledger.postgres.proxy import Proxy


@pytest.fixture(autouse=True)
def ledger(postgres_url, monkeypatch):
    monkeypatch.setenv("HANDOFFS_LEDGER", postgres_url)
    return postgres_url


@pytest.fixture
async def connect(ledger):
    opened = []

    async def connect(url=ledger):
        opened.append(await open_store(url))
        return opened[-1]

    yield connect
    for store in opened:
        await store.close()


@pytest.fixture
async def proxy(ledger):
    async with Proxy(ledger) as proxy:
        yield proxy
