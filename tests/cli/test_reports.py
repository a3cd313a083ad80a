import json
import re
import time
import unicodedata
from typing import Annotated

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import handoffs as hf
from handoffs.cli.drawing.screen import safe

HOSTILE = "[red]x[/red] :smile: \x1b]0;title\x07 \x9b2J \u202egnp.exe \r"


class Finding(BaseModel):
    errors: Annotated[int, hf.Observed()]
    advice: str


@hf.source(max_age=300)
async def counts(service: int) -> dict:
    hf.provenance(version="v7")
    return {"errors": 500}


@hf.worker(tools=[counts])
async def analyst(service: int) -> Finding:
    read = await counts(service)
    if service == 77:
        return Finding(errors=11, advice="made-up advice")
    return Finding(errors=read["errors"], advice="carry on")


@hf.worker
async def drafter(about: Finding | None = None) -> str:
    return "a guess"


@hf.flow
async def survey(size: int):
    outcomes = await hf.fan_out(analyst, range(size))
    await hf.handoff(drafter, outcomes[0])
    await hf.handoff(drafter)
    return [each.id for each in outcomes]


def test_a_large_fan_out_is_folded_around_what_did_not_complete(cli):
    hf.run_sync(survey, 100, id="a")
    shown = cli("show", "a").out
    assert len(shown.splitlines()) < 25
    assert "✗ rejected analyst(service=77)" in shown
    assert "analyst: 96 more calls completed" in shown
    assert cli("show", "a", "--all").out.count("analyst(") == 100
    assert len(cli.json("show", "a")["root"]["children"]) == 102


def test_a_rejected_value_is_shown_only_by_why_and_labelled(cli):
    hf.run_sync(survey, 80, id="a")
    shown = cli("show", "a", "--all").out
    assert "made-up" not in shown + json.dumps(cli.json("show", "a"))
    step = next(line for line in shown.splitlines() if "rejected" in line).split()[0]
    (said,) = [line for line in cli("why", step).out.splitlines() if "made-up" in line]
    assert "Rejected value" in said
    why = cli.json("why", f"a/{step}")
    assert "value" not in why
    assert why["rejected_value"]["errors"] == 11


def test_a_reading_that_failed_its_check_is_labelled_too(cli):
    @hf.flow
    async def picky():
        await hf.handoff(hf.options(counts, checks=[lambda value: False]), 1)

    hf.run_sync(picky, id="a")
    assert "errors" not in json.dumps(cli.json("show", "a"))
    why = cli.json("why", "a")
    assert why["claims"][0]["rejected_value"] == {"errors": 500}
    assert why["facts"][0]["rejected"] is True


def test_why_traces_a_claim_to_its_reading_and_marks_inferences(cli):
    (id,) = hf.run_sync(survey, 1, id="a/b").value
    why = cli.json("why", id)
    ((check,), (fact,)) = why["checks"], why["facts"]
    assert (check["result"], check["cites"]) == ("holds", [fact["id"]])
    assert (fact["scope"], fact["version"]) == ({"service": 0}, "v7")
    uses = [(use["name"], use["how"], use["freshness"]) for use in fact["uses"]]
    assert uses == [("analyst", "cited", "holds"), ("drafter", "handed", "holds")]
    assert why["unchecked"] == ["advice"]
    text = cli("why", "a/b").out
    for words in ("errors: holds [1]", "version v7", "as of", "cited by", "only an inference"):
        assert words in text


def test_a_step_that_two_runs_share_is_not_guessed_at(cli):
    (id,) = hf.run_sync(survey, 1, id="a").value
    hf.run_sync(survey, 1, id="b")
    step = id.removeprefix("a/")
    assert f"could be b/{step}, a/{step}" in cli.refused("why", step[:6])


def test_a_late_reply_is_shown_beside_its_time_out(cli):
    @hf.source(timeout=0.01)
    def slow():
        time.sleep(0.1)
        return "too late"

    @hf.flow
    async def impatient():
        await hf.handoff(slow)

    hf.run_sync(impatient, id="a")
    shown = cli("show", "a").out
    assert "? unknown slow()" in shown
    assert 'not used: "too late"' in shown


async def test_a_step_left_open_in_an_ended_run_is_called_that(cli):
    @hf.flow
    async def parks():
        await hf.ask("Go on?")

    @hf.flow(name="parks")
    async def rewritten():
        return None

    await hf.run(parks, id="a")
    await hf.run(rewritten, id="a")
    assert "left open ask(" in cli("show", "a").out


def test_hostile_text_stays_text_in_every_command(cli):
    cli.write(f"""
        @hf.source
        async def page(address: str):
            hf.provenance(version=address, origin=address)
            return address

        @hf.worker
        async def crashes():
            raise ValueError({HOSTILE!r})

        @hf.flow
        async def hostile():
            await hf.handoff(crashes)
            read = await hf.handoff(page, {HOSTILE!r})
            await hf.ask({HOSTILE!r}, about=read)
            return read.value
    """)
    (item,) = cli.json("run", "flows.py", "--id", "[b]", code=3)["inbox"]
    assert item["text"] == HOSTILE
    for words in (
        ["inbox"],
        ["runs"],
        ["show", "[b]"],
        ["why", "[b]"],
        ["answer", item["id"], "ok", "--resume"],
    ):
        terminal = cli.on_terminal(*words)
        assert terminal.wait() == 0
        assert "[red]x[/red] :smile: \\" in terminal.text
        assert not set(terminal.text) & set("\x1b\x07\x9b\u202e")
    assert cli("resume", "[b]", "--json").out.isascii()


@settings(derandomize=True, max_examples=200)
@given(st.text(st.characters(categories=["C", "Z", "L"])))
def test_no_control_character_is_left_and_no_letter_is_lost(text):
    shown = safe(text)
    kinds = {unicodedata.category(char) for char in shown if char not in "\u200c\u200d"}
    assert not kinds & {"Cc", "Cf", "Cs", "Zl", "Zp"}
    assert all(char in shown for char in text if char.isalpha())


def test_show_has_other_views_and_text_cannot_end_a_mermaid_label(cli):
    @hf.flow
    async def drafts():
        await hf.artifact("notes", await hf.handoff(analyst, 1))
        await hf.artifact('"] --> x["<img src=x> `a` #35;', HOSTILE)

    hf.run_sync(drafts, id="a")
    lines = cli("show", "a", "--mermaid").out.splitlines()
    assert {"flowchart LR", "  n2 -.->|cited| n1", "  n1 -.->|stored| n3"} <= set(lines)
    assert re.fullmatch(r'  n0 --> n4\[/"([\w =]|#\d+;)+"/\]', lines[5])
    assert re.search(r"█.* analyst\(service=1\)", cli("show", "a", "--timeline").out)
    diffs = cli("show", "a", "--diffs").out
    assert "version 1 by analyst" in diffs
    assert "\u202e" not in diffs
    assert cli.json("show", "a", "--costs")["run"]["total"]["calls"] == 0
    assert "only one" in cli.refused("show", "a", "--diffs", "--costs")
