"""The console as a person uses it. Only the model is scripted."""

import re

import pytest
from playwright.async_api import expect
from pydantic import BaseModel

import handoffs as hf
from handoffs.testing import ScriptedModel
from tests import servers
from tests.bridge.support import MODERN, Bridge
from tests.console.flows import asks, incident, sent, survey, waiting
from tests.support import forever, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOSTILE = "<img src=x onerror=\"document.title='taken'\"><script>boom()</script> \u202egnp.exe\x1b"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def open_item(page, address, run):
    await page.goto(f"{address}#/inbox?id={(await waiting(run)).id}")


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"], indirect=True)
async def test_a_parked_run_is_approved_and_seen_to_finish(page, address):
    await hf.run(incident, id="a")
    async with hf.Runtime(flows=[incident]):
        await page.goto(address)
        await page.get_by_role("link", name="a", exact=True).click()
        await page.get_by_role("link", name="Review").click()
        await expect(page.locator(".action")).to_contain_text('service"checkout"')
        await expect(page.get_by_text("good for 5 min")).to_be_visible()
        assert sent == []
        await button(page, "Approve").click()
        await expect(page.locator(".decision")).to_contain_text("Run a completed")
    assert sent == ["checkout"]
    assert "token" not in page.url
    await page.reload()
    await expect(page.locator(".decision")).to_contain_text("Approved by")


async def test_a_decided_run_with_no_process_gives_the_command(page, address, ledger):
    await hf.run(incident, id="it's")
    await open_item(page, address, "it's")
    await page.get_by_label("Reason").fill("Wait for the vendor")
    await button(page, "Deny").click()
    await expect(page.get_by_text("No process is running this run.")).to_be_visible()
    await expect(page.locator(".command code")).to_have_text(
        f"""handoffs resume 'it'"'"'s' --ledger {ledger}"""
    )
    assert "Wait for the vendor" in (await hf.run(incident, id="it's")).reason.message


async def test_a_claim_is_traced_to_its_reading_and_on_to_its_users(page, address):
    await hf.run(incident, id="a/b")
    await page.goto(f"{address}#/run?run=a/b")
    await expect(page.locator(".node.rejected")).to_contain_text("rejected")
    await expect(page.locator(".graph .line.evidence")).to_have_count(3)
    assert "4242" not in await page.content()
    await page.get_by_role("link", name='analyst, "checkout"').click()
    why = page.get_by_role("complementary")
    await why.locator(".check").get_by_role("link", name="errors").click()
    await expect(why.get_by_role("heading", level=2)).to_have_text("errors")
    time = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC"
    await expect(why.locator(".reading")).to_contain_text(
        re.compile(f"310.*version v7.*as of{time}.*read{time}used{time}cited by analyst fresh")
    )
    await why.locator(".use").get_by_role("link", name="roll_back").click()
    await expect(why).to_contain_text("not sent")
    await expect(why).not_to_contain_text("payments")
    await page.locator(".node.rejected").click()
    await expect(why).to_contain_text(re.compile("Never passed on.*4242"))


class Notes(BaseModel):
    text: str = ""


async def test_hostile_text_is_text_in_every_view(page, address):
    writer = hf.Agent("writer", model=ScriptedModel(HOSTILE, name=HOSTILE), price=(1, 1))

    @hf.flow
    async def hostile():
        said = await hf.handoff(writer, HOSTILE)
        await hf.artifact("<b>", said)
        await hf.State(Notes).apply({"text": HOSTILE}, 0)
        await hf.ask(HOSTILE, about={"tag": "img", "props": {"src": "x"}, HOSTILE: HOSTILE})

    await hf.run(hostile, id="<i>")
    item = await waiting("<i>")
    tabs = [f"run?run=<i>&tab={tab}" for tab in ("graph", "timeline", "changes", "costs")]
    places = [*tabs, f"run?run=<i>&step={item.step}", f"inbox?id={item.id}", "runs"]
    for place, part in zip(
        places, [".graph", ".timeline", ".sheet", ".splits", ".why", ".asked", ".runs"], strict=True
    ):
        await page.goto(
            f"{address}#/{place}" if place == tabs[0] else f"{page.url.split('#')[0]}#/{place}"
        )
        await expect(page.locator(part).filter(has_text="<img src=x onerror=")).to_be_visible()
        assert await page.locator("#app :is(img, script, i)").count() == 0
        assert not {"\u202e", "\x1b"} & set(await page.locator("#app").text_content())
    assert "taken" not in await page.title()


async def test_an_action_shows_its_unseen_characters_and_its_exact_numbers(page, address):
    await hf.run(incident, "check\u200bout\u202e", 2**53 + 1, id="a")
    await open_item(page, address, "a")
    await expect(page.locator(".action pre")).to_have_text(
        ['"checkU+200BoutU+202E"', "9007199254740993"]
    )
    await expect(page.locator(".action mark")).to_have_count(2)


async def test_an_update_keeps_what_is_typed_and_never_offers_another_request(page, address):
    await hf.run(asks, "First?", id="first")
    await open_item(page, address, "first")
    answer = page.get_by_label("Your answer")
    await answer.fill("a dozen")
    await hf.run(incident, id="second")
    await expect(page.locator(".items a")).to_have_count(2)
    await expect(answer).to_be_focused()
    await button(page, "Answer").click()
    await expect(page.get_by_role("alert")).to_contain_text("That does not answer")
    async with hf.Runtime() as runtime:
        await runtime.answer((await waiting("first")).id, 3, by="someone else")
    await expect(page.locator(".decision")).to_contain_text("Answered by someone else")
    await expect(button(page, "Answer")).to_be_disabled()
    await expect(answer).to_have_value("a dozen")
    await expect(button(page, "Approve")).to_have_count(0)


async def test_a_new_run_waits_until_the_pointer_has_left_the_list(page, address):
    await page.goto(address)
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    await hf.run(asks, id="old")
    await page.get_by_role("link", name="old", exact=True).hover()
    await hf.run(asks, id="new")
    await expect(page.get_by_text("held while you point")).to_be_visible()
    await expect(page.locator(".runs .id")).to_have_text(["old"])
    await page.mouse.move(600, 600)
    await expect(page.locator(".runs .id")).to_have_text(["new", "old"])


async def test_a_run_is_found_read_and_approved_from_the_keyboard(page, address):
    await hf.run(incident, id="wanted")
    await hf.run(survey, 1, id="other")
    await page.goto(address)

    async def press(keys, then, count=1):
        for key in keys.split():
            await page.keyboard.press(key)
        await expect(page.locator(then)).to_have_count(count)

    await press("", ".runs .id", 2)
    await press("/ w a n t", ".runs .id")
    await press("Escape j Enter", ".node", 6)
    await press("j j ArrowLeft", ".node", 5)
    await press("ArrowRight", ".node", 6)
    await press("ArrowRight Enter", ".why .reading")
    await press("Escape", ".why", 0)
    await expect(page.locator(".node.source:focus")).to_have_count(1)
    await press("2", ".timeline")
    await press("i", ".items a")
    await press("j Enter", ".action")
    for _ in range(5):  # the run, the reading, the reason, and then the button
        if not await page.locator("button.primary:focus").count():
            await page.keyboard.press("Tab")
    await press("Enter", ".decision .notice:has-text('Approved')")
    assert (await hf.run(incident, id="wanted")).value == "rolled back"


async def test_a_large_run_opens_folded_around_what_went_wrong(page, address):
    await hf.run(survey, 200, id="a")
    await page.goto(f"{address}#/run?run=a")
    await expect(page.locator(".node.rejected")).to_be_visible()
    assert await page.locator(".node").count() < 20
    await page.get_by_role("button", name="194 more analyst").click()
    await expect(page.get_by_role("button", name="144 more analyst")).to_be_visible()


async def test_an_unknown_write_is_resolved_and_a_halted_team_extended(page, address):
    @hf.effect
    async def notify() -> int:
        raise ConnectionError

    @hf.worker
    async def stuck() -> str:
        return ""

    @hf.flow
    async def drafting():
        await hf.supervise(Notes(), lambda _: hf.Task(stuck, into="text"), lambda _: False)

    await hf.run(notify, id="lost")
    await hf.run(drafting, id="halted")
    halt = await waiting("halted")
    await open_item(page, address, "lost")
    await page.get_by_label("Its result").fill("17")
    await button(page, "It happened").click()
    await page.locator(".decision .notice").first.wait_for()
    await page.get_by_role("link", name="Halted team").click()
    await page.get_by_label("Rounds").fill("4")
    await button(page, "Extend").click()
    await expect(page.locator(".decision")).to_contain_text("Extended by")
    assert (await hf.run(notify, id="lost")).value == 17
    async with hf.Runtime() as runtime:
        assert (await runtime.host.desk.item(halt.id))[0].answer == {"rounds": 4}


async def test_a_gate_names_the_call_that_holds_it(page, address):
    @hf.source(gate=hf.Gate("metrics", capacity=2))
    async def slow():
        await forever()

    async with hf.Runtime() as runtime:
        await runtime.start(slow, id="a")
        await until(runtime.gates)
        await page.goto(f"{address}#/gates")
        await expect(page.get_by_text("1 of 2 in use")).to_be_visible()
        await page.get_by_role("link", name="slow").click()
        await expect(page.locator(".summary")).to_contain_text("running")


async def test_a_hosts_call_is_approved_and_its_server_recycled(page, address, tmp_path):
    await page.goto(f"{address}#/bridge")
    await expect(page.get_by_text("The bridge is not running")).to_be_visible()
    shop = servers.faulty(tmp_path) | {"tools": {"note": {"approval": True}}}
    with Bridge(tmp_path, {"shop": shop}) as bridge:
        async with bridge.client(MODERN, "shop", host="editor") as host:
            assert "approval" in (await host.call("note", text="hello")).text
            await page.get_by_role("link", name="1 request waiting").click()
            await page.locator(".items a").click()
            await button(page, "Approve").click()
            await expect(page.get_by_text("makes the same call again")).to_be_visible()
            await page.get_by_role("link", name="Runs", exact=True).click()
            await expect(page.locator(".runs")).to_contain_text(
                re.compile("waits for host.*next identical call")
            )
            assert not (await host.call("note", text="hello")).result.get("isError")
            await page.get_by_role("link", name="Bridge", exact=True).click()
            await expect(page.locator(".card")).to_contain_text(re.compile("shopok.*editor"))
            await button(page, "Recycle shop").click()
            await expect(page.locator(".card")).to_contain_text(
                re.compile("processesnone.*Recycled")
            )
