"""The flows of the sample ledger `1/office.db`: agents, keys of every type, concurrent branches.

Its runs replay them, so keep their names, steps and inputs. The outside world is the file `events`
in the working directory. The models are scripted, behind the server at `url`.
"""

import asyncio
import dataclasses
import enum
import math
import uuid
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath

from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition
from langgraph.types import Command
from pydantic import BaseModel
from pydantic_ai import ModelRetry

import handoffs as hf
from tests.adapters.wrapping.frameworks import LangChain, OpenAIAgents, Ours, PydanticAI
from tests.formats.shop import note
from tests.providers import call

NO_DEADLINE = hf.Budget(deadline=math.inf, seconds=3600)


@hf.effect
async def post(letter: str) -> str:
    """Post a letter."""
    note("write", f"post {letter}")
    return f"posted {letter}"


@hf.effect(approval=True)
async def sign(paper: str) -> str:
    """Sign a paper."""
    note("write", f"sign {paper}")
    return f"signed {paper}"


def stamp(letter: str) -> str:
    """Stamp a letter."""
    note("write", f"stamp {letter}")
    return f"stamped {letter}"


@hf.source
def archive(shelf: int) -> str:
    """Read a shelf of the archive."""
    note("read", f"shelf {shelf}")
    return "dust " * 100 if shelf else "empty"


def address(name: str) -> str:
    """Find an address."""
    raise ModelRetry(f"There is no {name} here.")


# Agents. Each has written, and is parked for an approval.


def script(provider, name, *first):
    calls = call("post", letter=name), call("sign", paper=name)
    provider.script(*first, *calls, f"Done, says {name}.", model=name)


def agents(provider):
    """Each agent by the id of its run, with its script given to the provider."""
    made = {}
    for kind in (PydanticAI, LangChain, OpenAIAgents):
        framework, name = kind(provider.url), kind.__name__
        stamps = [call("stamp", letter=f"{name} {each}") for each in "ab"]
        script(provider, name, stamps, *[call("archive", shelf=0)] * 5)
        made[name] = framework.wrap(framework.agent(stamp, archive, post, sign, name=name))

        inner, outer = f"{name}_inner", f"{name}_outer"
        script(provider, inner)
        provider.script(call("helper", prompt="Go."), "Done.", model=outer)
        helper = framework.delegating_to(framework.agent(post, sign, name=inner))
        made[outer] = framework.wrap(framework.agent(helper, name=outer))

    ours, wrapped = Ours(provider.url), PydanticAI(provider.url)
    early = [call("archive", shelf=0), call("final_answer", answer="Done.")]
    script(provider, "ours", call("archive", shelf=1), early)
    made["ours"] = ours.agent(archive, post, sign, name="ours", max_result_chars=100)
    script(provider, "retried", call("address", name="Bo"))
    made["retried"] = wrapped.wrap(
        wrapped.agent(address, post, sign, name="retried"), reads=[address]
    )
    script(provider, "graph", call("forward"))
    made["graph"] = graph(LangChain(provider.url))
    made["planned"] = planned(provider, ours.model("planned"))
    return {name: hf.options(agent, budget=NO_DEADLINE) for name, agent in made.items()}


def graph(framework):
    """With `def` nodes, which run in threads, and a tool that gives a `Command`."""

    @tool
    def forward(runtime: ToolRuntime) -> Command:
        """Forward it."""
        return Command(update={"messages": [ToolMessage("on", tool_call_id=runtime.tool_call_id)]})

    tools = [forward, tool(post), tool(sign)]
    model = framework.model("graph").bind_tools(tools)

    def think(state):
        return {"messages": [model.invoke(state["messages"])]}

    built = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
    built.add_edge(START, "think").add_edge("tools", "think")
    return framework.wrap(
        built.add_conditional_edges("think", tools_condition).compile(name="graph")
    )


class Desk(BaseModel):
    posted: str | None = None
    signed: str | None = None


def planned(provider, model):
    def plan(request):
        is_first = "round 1" in request.messages[0][1]
        worker, key = ("post", "posted") if is_first else ("sign", "signed")
        return call("final_answer", tasks=[{"worker": worker, "task": "planned", "into": key}])

    @hf.flow(name="planned")
    async def team(prompt: str) -> str:
        outcome = await hf.supervise(Desk(), model, lambda desk: desk.signed, [post, sign])
        return outcome.value.signed

    provider.script(plan, model="planned")
    return team


# Keys


class Tier(enum.Enum):
    GOLD = "gold"


class Rank(enum.IntEnum):
    FIRST = 41


class Customer(BaseModel):
    id: int
    since: date


@dataclasses.dataclass(frozen=True)
class Seat:
    row: int
    letter: str


KEYS = [
    "A-1",
    "Zoë",
    7,
    8.0,
    2.5,
    True,
    b"\x00raw",
    Decimal("10.50"),
    uuid.UUID(int=5),
    date(2026, 3, 5),
    datetime(2026, 3, 5, 9, tzinfo=UTC),
    datetime(2026, 3, 6, 9, tzinfo=timezone(timedelta(hours=2))),
    datetime(2026, 3, 7, 9),
    time(9, 30),
    timedelta(minutes=90),
    PurePosixPath("/srv/a"),
    Tier.GOLD,
    Rank.FIRST,
    ("a", 1),
    ["b", 2.0],
    {"c", "d"},
    frozenset({3, 4}),
    {"z": 1, "a": Decimal("2.0")},
    {5: "five"},
    Customer(id=1, since=date(2020, 1, 1)),
    Seat(12, "C"),
]


@hf.effect(key=lambda key: key)
async def file_under(key: object) -> int:
    note("write", f"file {KEYS.index(key)}")
    return KEYS.index(key)


@hf.effect(key=lambda invoice: invoice)
async def bill(invoice: int, amount: float, account: str = "main") -> str:
    note("write", f"bill {invoice}")
    return f"billed {invoice}"


@hf.effect(key=lambda invoice: invoice, context="region")
async def remind(invoice: int, region: str) -> str:
    note("write", f"remind {invoice}")
    return f"reminded {invoice}"


@hf.flow(budget=NO_DEADLINE)
async def keys() -> list:
    filed = [await file_under(key) for key in KEYS]
    # The second is given as text and as a whole number, which are not its declared types.
    return [*filed, await bill(1, 2.5), await bill("2", 3), await remind(1, region="north")]


# Concurrent branches


@hf.worker(tools=[post])
async def courier(letter: str) -> str:
    return await post(letter)


@hf.worker(tools=[post])
def slow_courier(letter: str) -> str:
    return asyncio.run(post(letter))


@hf.effect(approval=True, context="region")
async def close_office(region: str) -> str:
    note("write", f"close {region}")
    return f"closed {region}"


@hf.flow(budget=NO_DEADLINE)
async def branches() -> list:
    async def twice(letter):
        return [await post(letter), await post(letter)]

    results = await asyncio.gather(twice("same"), twice("same"), post("gathered"))
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(twice(f"group {n}")) for n in range(2)]
    done, _ = await asyncio.wait([asyncio.create_task(twice("waited"))])
    first = [await each for each in asyncio.as_completed([twice("raced")])]
    fanned = await hf.fan_out(courier, ["fan 1", "fan 2"])
    results += [*(each.result() for each in (*tasks, *done)), *first]
    results += [[each.value for each in fanned], await slow_courier("threaded")]
    return [*results, await asyncio.wait_for(twice("timed"), 60), await close_office("north")]
