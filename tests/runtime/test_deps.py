"""A run goes on with the deps that it was given, or with deps that have the same settings."""

import collections
import dataclasses
import sqlite3
import types
from typing import Any, TypedDict

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr

import handoffs as hf
from handoffs.runtime import deps as deps_module
from handoffs.runtime import host
from handoffs.testing import ScriptedModel
from tests.support import answer_all, handed_off, on_disk, records, until

STAGING, PROD = {"db": "staging-db"}, {"db": "prod-db"}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("handoffs.runtime.runtime._OTHERS_TURN_S", 0)


@hf.source(context="db")
async def where(db) -> str:
    return db


@hf.flow
async def locate() -> str:
    await hf.ask("Go on?")
    return await where()


@hf.flow
async def wait() -> str:
    return await hf.ask("Go on?")


@dataclasses.dataclass
class Shop:
    url: str = "https://staging.example.com"
    sales: int = 0


async def answered(flow, deps, id="r", **kwargs):
    assert (await hf.run(flow, id=id, deps=deps, **kwargs)).status == "input_required"
    await answer_all()


def restart():
    deps_module._state_paths.clear()
    deps_module._of_unfinished.clear()


@pytest.mark.parametrize("ledger", ["sqlite", "postgres"], indirect=True)
async def test_a_runtime_with_other_deps_leaves_the_run_and_says_why_once(caplog, ledger):
    await answered(locate, STAGING)
    async with hf.Runtime(flows=[locate], deps=PROD) as prod:
        for _ in range(2):
            with pytest.raises(hf.UsageError, match=r"deps\.db differs.*--replace-deps"):
                await prod.outcome("r")
        (row,) = await prod.runs()
        assert (row.status, "deps.db differs" in row.note) == ("ready", True)
        async with hf.Runtime(flows=[locate], deps=dict(STAGING)) as staging:
            await until(lambda: staging.runs("completed"))
        assert (await prod.outcome("r")).value == "staging-db"
    assert caplog.text.count("deps.db differs") == 1
    assert "-db" not in caplog.text
    assert b"prod-db" not in on_disk(ledger)


async def test_outcome_waits_for_the_runtime_that_has_the_runs_deps(monkeypatch):
    monkeypatch.setattr("handoffs.runtime.runtime._OTHERS_TURN_S", 3600)
    await hf.run(locate, id="r", deps=STAGING)
    async with (
        hf.Runtime(flows=[locate], deps=PROD) as prod,
        hf.Runtime(flows=[locate], deps=STAGING),
    ):
        await prod.answer((await prod.inbox())[0].id, "yes")
        assert (await prod.outcome("r")).value == "staging-db"


@pytest.mark.parametrize(
    ("first", "then", "said"),
    [
        (STAGING, PROD, "deps.db differs"),
        (STAGING, None, "there are none"),
        (STAGING, {}, "deps.db is missing"),
        ({"token": SecretStr("one")}, None, "there are none"),
        ({**STAGING, "token": SecretStr("one")}, STAGING, "deps.token is missing"),
        (Shop(), Shop("https://prod.example.com"), "deps.url differs"),
        ({"shop": Shop()}, {"shop": Shop("https://prod.example.com")}, "deps.shop.url differs"),
        ("north", "south", "deps differs"),
    ],
)
async def test_continuing_by_hand_with_other_deps_is_refused(first, then, said):
    await answered(wait, first)
    with pytest.raises(hf.UsageError, match=said):
        await hf.run(wait, id="r", deps=then)
    assert (await hf.run(wait, id="r", deps=first)).value == "yes"


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"pw": SecretStr("the-old-one")}, {"pw": SecretStr("the-new-one")}),
        ({"api_key": "old"}, {"api_key": "new"}),
        ({"dsn": "postgresql://app:old@db/x"}, {"dsn": "postgresql://app:new@db/x"}),
        (STAGING, {**STAGING, "cache": "redis"}),
        ({"log": ["a"]}, {"log": []}),
        (None, PROD),
        ({}, None),
    ],
)
async def test_rotated_secrets_and_new_entries_go_on(first, then):
    await answered(wait, first)
    restart()
    assert (await hf.run(wait, id="r", deps=then)).value == "yes"


async def test_new_connections_go_on():
    async def run():
        async with httpx.AsyncClient(base_url="http://127.0.0.1") as http:
            db = sqlite3.connect(":memory:")
            outcome = await hf.run(wait, id="r", deps={"http": http, "db": db})
            db.close()
        return outcome.status

    assert await run() == "input_required"
    await answer_all()
    restart()
    assert await run() == "completed"


async def test_state_that_changes_in_place_is_no_setting():
    shop = Shop()

    @hf.flow
    async def sell(asks: bool):
        hf.current().deps["shop"].sales += 1
        return asks and await hf.ask("Go on?")

    await hf.run(sell, False, deps={"shop": shop})
    for run in "ab":
        await hf.run(sell, True, id=run, deps={"shop": shop})
    await answer_all()
    assert (await hf.run(sell, True, id="a", deps={"shop": shop})).value == "yes"
    restart()
    with pytest.raises(hf.UsageError, match=r"other deps: deps\.shop\.url differs\. "):
        await hf.run(sell, True, id="b", deps={"shop": Shop("https://prod.example.com")})
    assert (await hf.run(sell, True, id="b", deps={"shop": Shop()})).value == "yes"


async def test_a_fake_that_a_test_changes_while_the_run_is_parked_goes_on():
    shop = Shop()
    await answered(wait, types.SimpleNamespace(shop=shop))
    shop.sales = 7
    assert (await hf.run(wait, id="r", deps=types.SimpleNamespace(shop=shop))).value == "yes"


names = st.sampled_from(["db", "region", "limit", "mail"])
plain = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.dictionaries(names, plain), min_size=1, max_size=4))
def test_one_object_matches_all_that_it_has_been(contents):
    restart()
    value = dict(contents[0])
    live, recorded = deps_module.Live(value, b"key"), []
    for content in contents:
        value.clear()
        value.update(content)
        recorded.append(deps_module.to_record([live]))
        assert not any(deps_module.difference(each, [live], b"key") for each in recorded)


async def test_replaced_deps_are_the_runs_own_from_then_on():
    @hf.flow
    async def twice():
        await hf.ask("Go on?")
        await hf.ask("Really?")
        return await where()

    await answered(twice, STAGING)
    async with hf.Runtime(deps=PROD) as runtime:
        with pytest.raises(hf.UsageError, match="replace_deps=True"):
            await runtime.resume("r", twice)
        assert (await runtime.resume("r", twice, replace_deps=True)).status == "input_required"
    await answer_all()
    with pytest.raises(hf.UsageError, match="other deps"):
        await hf.run(twice, id="r", deps=STAGING)
    assert (await hf.run(twice, id="r", deps=PROD)).value == "prod-db"


async def test_a_runtime_looks_again_at_a_run_whose_deps_are_replaced():
    await answered(locate, STAGING)
    async with hf.Runtime(flows=[locate], deps=PROD) as prod, hf.Runtime() as other:
        await until(lambda: prod.host.beyond_us)
        await other.replace_deps("r", None)
        assert (await prod.outcome("r")).value == "prod-db"


async def test_a_run_that_had_no_deps_keeps_those_that_it_is_given_by_hand():
    await hf.run(locate, id="r")
    await answered(locate, STAGING)
    with pytest.raises(hf.UsageError, match="other deps"):
        await hf.run(locate, id="r", deps=PROD)


@pytest.mark.parametrize("deps", [None, PROD])
async def test_canceling_needs_no_deps(deps):
    await hf.run(locate, id="r", deps=STAGING)
    async with hf.Runtime(flows=[locate], deps=deps) as runtime:
        assert (await runtime.cancel("r")).status == "canceled"


async def test_start_gives_each_run_its_own_deps(ledger):
    async with hf.Runtime(deps=PROD) as runtime:
        for run in ("ann", "bob", "cy"):
            await runtime.outcome(await runtime.start(locate, id=run, deps={"db": f"{run}'s"}))
        await runtime.outcome(await runtime.start(locate, id="usual"))
        for item in await runtime.inbox():
            if item.run != "cy":
                await runtime.answer(item.id, "yes")
        await runtime.start(locate, id="bob")
        values = [(await runtime.outcome(run)).value for run in ("ann", "bob", "usual")]
    assert values == ["ann's", "bob's", "prod-db"]
    await answer_all()
    async with hf.Runtime(flows=[locate], deps=PROD) as runtime:
        with pytest.raises(hf.UsageError, match="other deps"):
            await runtime.resume("cy")
        assert (await runtime.resume("cy", deps={"db": "cy's"})).value == "cy's"


async def test_a_runtimes_secret_never_stands_in_for_one_that_start_gave(ledger):
    ours, theirs = {"token": SecretStr("ours-4410")}, {"token": SecretStr("theirs-9921")}

    @hf.flow
    async def log_in():
        await hf.ask("Go on?")
        raise PermissionError(f"{hf.current().deps['token'].get_secret_value()} is no good")

    async with hf.Runtime(deps=ours) as runtime:
        await runtime.outcome(await runtime.start(log_in, id="r", deps=theirs))
    await answer_all()
    async with hf.Runtime(flows=[log_in], deps=ours) as runtime:
        with pytest.raises(hf.UsageError, match="`start` gave them"):
            await runtime.outcome("r")
        assert "is no good" in (await runtime.resume("r", deps=theirs)).reason.message
    assert b"theirs-9921" not in on_disk(ledger)


async def test_a_live_argument_of_the_flow_is_the_runs_own_too():
    @hf.flow(context="db")
    async def uses(db) -> str:
        await hf.ask("Go on?")
        return db

    async with hf.Runtime() as runtime:
        for run in "ab":
            await runtime.outcome(await runtime.start(uses, id=run, db="staging-db"))
        await runtime.answer((await runtime.inbox())[0].id, "yes")
        assert (await runtime.outcome("a")).value == "staging-db"
    await answer_all()
    async with hf.Runtime(deps=PROD) as runtime:
        with pytest.raises(hf.UsageError, match="argument db differs"):
            await runtime.resume("b", uses)
        assert (await runtime.resume("b", uses, deps={"db": "staging-db"})).value == "staging-db"


async def test_a_runtime_forgets_the_runs_that_others_have_ended(monkeypatch):
    monkeypatch.setattr(host, "_ENTRIES_BETWEEN_SWEEPS", 1)
    async with hf.Runtime() as runtime:
        await runtime.outcome(await runtime.start(wait, id="ended", deps=STAGING))
        runtime.host.flows.clear()
        async with hf.Runtime() as other:
            await other.cancel("ended")
        await runtime.outcome(await runtime.start(wait, id="parked", deps=STAGING))
        await until(lambda: list(runtime.host._entries) == ["parked"])


# Entries


async def test_a_missing_entry_is_an_error_that_names_the_entries():
    @hf.source(context="headers")
    async def fetch(headers: dict[str, str]) -> str:
        return repr(headers)

    with pytest.raises(hf.UsageError, match=r"needs `headers`.* have 'header', 'db'") as refusal:
        await hf.run(fetch, deps={"header": {}, **PROD})
    assert "prod-db" not in str(refusal.value)


class Config(TypedDict):
    db: str


class Store(collections.UserDict):
    pass


async def test_the_whole_mapping_is_passed_where_that_is_plainly_meant():
    @hf.source(context=["deps", "config", "store", "region"])
    async def all_of(deps, config: Config, store: Store, region: Any = "default") -> list[Any]:
        return [deps["db"], config["db"], store["db"], region]

    assert (await hf.run(all_of, deps=Store(PROD))).value == [*["prod-db"] * 3, "default"]


# Reserved keywords


@pytest.mark.parametrize("name", ["ledger", "clock"])
async def test_start_refuses_the_settings_of_a_runtime(name):
    async with hf.Runtime() as runtime:
        with pytest.raises(hf.UsageError, match=rf"hf.Runtime\({name}="):
            await runtime.start(hf.Agent("a", model=ScriptedModel()), "Hi", **{name: "x"})


async def test_start_passes_a_keyword_that_the_flow_declares():
    @hf.flow
    async def install(deps: list[str], ledger: str):
        return [*deps, ledger, hf.current().deps]

    async with hf.Runtime() as runtime:
        run = await runtime.start(install, deps=["numpy"], ledger="sales")
        assert (await runtime.outcome(run)).value == ["numpy", "sales", None]


async def test_deps_given_to_start_reach_neither_the_model_nor_the_ledger(ledger):
    model = ScriptedModel("Hello.")
    async with hf.Runtime() as runtime:
        run = await runtime.start(hf.Agent("a", model=model), "Hi", deps=PROD)
        assert (await runtime.outcome(run)).value == "Hello."
    assert "prod-db" not in repr(model.requests)
    assert b"prod-db" not in on_disk(ledger)


@pytest.mark.parametrize(
    "setting", [{"deps": PROD}, {"timeout": 30}, {"retries": 2}, {"budget": hf.Budget(usd=1)}]
)
@pytest.mark.parametrize("target", [hf.Agent("a", model=ScriptedModel()), wait])
async def test_a_setting_given_to_a_handoff_is_refused_with_the_right_call(setting, target, ledger):
    @hf.flow
    async def flow():
        await hf.handoff(target, **setting)

    right_call = "hf.run(..., deps=" if "deps" in setting else "hf.options(target, "
    assert right_call in (await hf.run(flow)).reason.message
    assert len(records(ledger, "ended")) == 1


async def test_ordinary_inputs_with_the_names_of_settings_reach_the_model():
    model = ScriptedModel("Fine.", "Fine.")
    agent = hf.Agent("a", model=model)
    await handed_off(agent, "Plan", budget=500, id="A-1", timeout="after lunch")

    @hf.flow
    async def review():
        await hf.fan_out(agent, [{"prompt": "Is this sane?", "retries": 917}])

    await hf.run(review)
    assert all(each in repr(model.requests) for each in ("500", "A-1", "after lunch", "917"))


async def test_a_stored_run_that_gave_a_setting_as_an_input_goes_on(monkeypatch):
    agent = hf.Agent("a", model=ScriptedModel("Fine."))

    @hf.flow
    async def flow():
        await hf.handoff(agent, "Plan", timeout=30)
        return await hf.ask("Go on?")

    with monkeypatch.context() as earlier:
        earlier.setattr("handoffs.llm.prompted._SETTINGS", {})
        await answered(flow, None)
    assert (await hf.run(flow, id="r")).value == "yes"
