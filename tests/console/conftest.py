"""A real console on loopback, and real Chromium. Tests share one browser, and so one event loop."""

import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from handoffs.bridge.home import Home
from handoffs.cli.session import Session
from handoffs.console.server import serving
from tests.console import flows
from tests.services.missing import give_up
from tests.support import PATIENCE_S


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    if not (path := shutil.which("chromium")):
        give_up("chromium is not on PATH. On Debian: apt-get install chromium.")
    expect.set_options(timeout=PATIENCE_S * 1000)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path)


@pytest_asyncio.fixture(loop_scope="module")
async def address(ledger):
    places = {"project": ledger, "bridge": Home().ledger}
    async with serving({name: Session(str(it)) for name, it in places.items()}) as address:
        yield address


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser, address):
    """Any error in the page's scripts fails the test."""
    problems = []
    page = await browser.new_page()
    page.on("pageerror", lambda error: problems.append(error))
    yield page
    await page.close()
    assert not problems


@pytest.fixture(autouse=True)
def nothing_sent():
    flows.sent.clear()
