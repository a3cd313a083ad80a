import time

from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import handoffs as hf
from handoffs.ledger import views
from handoffs.ledger.views.diffs import diff_view, lines_of
from tests.console.flows import analyst, errors, incident, survey


async def history_of(flow, *args):
    await hf.run(flow, *args, id="a")
    async with hf.Runtime() as runtime:
        return await views.history_of(runtime.host.ledger, "a")


def graph_of(history, *moves):
    return views.graph_view(history, views.Outline(history, moves))


def edges_of(graph):
    names = {node["id"]: node["name"] for node in graph["nodes"]}
    return sorted((names[edge["from"]], edge["how"], names[edge["to"]]) for edge in graph["edges"])


def step(history, name, place=0):
    return [each for each in history.steps.values() if each.start.name == name][place]


class Work(BaseModel):
    code: str = "v0"
    report: str | None = None


@hf.worker
async def checker(code: str) -> str:
    return "passed" if code == "v1" else "failed"


@hf.worker
async def coder(report: str) -> str:
    return "v1"


@hf.flow
async def team():
    def plan(state):
        if state.report is None:
            return hf.Task(checker, state.code, into="report")
        return hf.Task(coder, state.report, into="code")

    await hf.supervise(Work(), plan, lambda state: state.report == "passed")


async def test_a_rejected_branch_is_marked_and_is_no_ground_of_a_write():
    history = await history_of(incident)
    graph = graph_of(history)
    assert [(node["name"], node["status"], node["discarded"]) for node in graph["nodes"]] == [
        ("incident", "open", False),
        ("analyst", "completed", False),
        ("errors", "completed", False),
        ("analyst", "rejected", False),
        ("errors", "completed", True),
        ("roll_back", "input_required", False),
    ]
    assert ("analyst", "shown", "roll_back") in edges_of(graph)
    grounds = views.grounds_view(history, step(history, "roll_back"))
    assert [fact["scope"] for fact in grounds["facts"]] == [{"service": "checkout"}]


async def test_every_later_write_of_its_caller_is_a_user_of_a_reading():
    @hf.effect
    async def write(number: int) -> None:
        pass

    @hf.flow
    async def writes():
        await write(0)
        await errors("checkout")
        await write(1)
        await write(2)

    history = await history_of(writes)
    used_by = views.grounds_view(history, step(history, "errors"))["used_by"]
    assert [user["detail"] for user in used_by if user["how"] == "had"] == ["number=1", "number=2"]
    (edge,) = graph_of(history)["edges"]
    assert edge["to"] == f"a/{step(history, 'write', 1).id}"


async def test_a_team_shows_its_rounds_and_the_version_that_went_stale():
    history = await history_of(team)
    graph = graph_of(history)
    assert [(node["name"], node["round"], node["status"]) for node in graph["nodes"][2:]] == [
        ("checker", 1, "completed"),
        ("report v1", 1, "stale"),
        ("coder", 2, "completed"),
        ("code v2", 2, "completed"),
        ("checker", 3, "completed"),
        ("report v3", 3, "completed"),
    ]
    assert ("coder", "handed", "code v2") in edges_of(graph)
    (state,) = views.changes_view(history, last=2)["states"]
    second = state["versions"][0]
    assert (state["count"], second["by"], second["made_stale"]) == (4, "coder", ["report"])
    assert second["keys"][0]["lines"] == [["-", '"v0"'], ["+", '"v1"']]


async def test_an_artifact_has_its_maker_its_diff_and_its_user():
    @hf.worker
    async def editor(draft: hf.Artifact) -> str:
        return draft.open().replace("b", "B")

    @hf.flow
    async def edits():
        draft = await hf.artifact("text", "a\nb")
        await hf.artifact("text", await hf.handoff(editor, draft))

    history = await history_of(edits)
    assert edges_of(graph_of(history)) == [
        ("editor", "stored", "text v2"),
        ("text v1", "handed", "editor"),
    ]
    change = views.grounds_view(history, step(history, "artifact", 1))["change"]
    assert (change["by"], change["lines"]) == ("editor", [[" ", "a"], ["-", "b"], ["+", "B"]])


async def test_a_fan_out_that_all_went_wrong_is_folded_too_and_any_step_can_be_shown():
    @hf.flow
    async def hopeless():
        await hf.fan_out(analyst, ["payments"] * 300)

    history = await history_of(hopeless)
    nodes = graph_of(history)["nodes"]
    assert [(n["name"], n["status"]) for n in nodes if n["kind"] == "fold"] == [
        ("295 more analyst", "rejected")
    ]
    hidden = step(history, "errors", 150)
    assert f"a/{hidden.id}" not in [node["id"] for node in nodes]
    assert f"a/{hidden.id}" in [n["id"] for n in graph_of(history, f"show:{hidden.id}")["nodes"]]
    assert len(graph_of(history, f"show:{hidden.id}", "close:root")["nodes"]) == 1


async def test_a_cut_list_keeps_what_went_wrong_and_says_its_length():
    history = await history_of(survey, 100)
    grounds = views.grounds_view(history, history.root, most=3)
    assert [claim["status"] for claim in grounds["claims"]] == ["rejected"] + ["completed"] * 2
    assert (grounds["counts"]["claims"], len(grounds["facts"])) == (100, 3)


async def test_a_day_of_waiting_leaves_room_for_the_work():
    history = await history_of(incident)
    timeline = views.timeline_view(history, views.Outline(history), time.time() + 86400)
    (wait,) = timeline["waits"]
    assert wait["seconds"] > 86000
    assert 0.85 < wait["from"] < wait["to"] <= 1


def test_a_diff_leaves_out_what_stayed_and_tells_text_from_numbers():
    old = {"rows": list(range(10)), "id": 1}
    diff = diff_view(list(lines_of(old)), list(lines_of(old | {"id": "1"})), 4)
    assert diff == {
        "lines": [["…", "9 unchanged lines"], [" ", "  - 8"], [" ", "  - 9"], ["-", "id: 1"]],
        "left_out": 1,
    }


@settings(derandomize=True, max_examples=200)
@given(*[st.lists(st.sampled_from("abc"), max_size=25)] * 2)
def test_a_diff_turns_the_old_lines_into_the_new(old, new):
    rest, built = list(old), []
    for sign, text in diff_view(old, new, None)["lines"]:
        if sign == "…":
            built += [rest.pop(0) for _ in range(int(text.split()[0]))]
            continue
        assert sign == "+" or rest.pop(0) == text
        built += [text] * (sign != "-")
    assert built + rest == new
