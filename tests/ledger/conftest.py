import pytest

from handoffs.ledger.location import open_store


@pytest.fixture
async def connect(ledger):
    """Opens stores, which are closed when the test ends."""
    opened = []

    async def connect(place=ledger):
        opened.append(await open_store(place))
        return opened[-1]

    yield connect
    for store in opened:
        await store.close()
