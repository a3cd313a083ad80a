"""The workloads on LangGraph, where a handoff is a node or a task.

`durability="sync"` makes it commit each step before the next, as the others do.
"""

import asyncio
import operator
import sqlite3
import uuid
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

import aiosqlite
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from benchmarks.timing.workloads import STEPS_PER_RUN, WORKLOADS, Job, Result, result

POOL_SIZE = 10


class Chain(TypedDict):
    n: int
    done: int
    last: Result  # a list of every result would be written again at each checkpoint


class FanOut(TypedDict):
    n: int
    done: int
    results: Annotated[list[Result], operator.add]


def advance(state: Chain) -> dict:
    return {"done": state["done"] + 1, "last": result(state["done"])}


def chain_graph(node: Callable) -> StateGraph:
    graph = StateGraph(Chain).add_node("work", node(advance)).add_edge(START, "work")
    again = node(lambda state: END if state["done"] == state["n"] else "work")
    return graph.add_conditional_edges("work", again, ["work", END])


def short_run_graph(node: Callable) -> StateGraph:
    """A short run has a fixed length, which saves the chain's conditional edge."""
    steps = [(f"work{i}", node(advance)) for i in range(STEPS_PER_RUN)]
    return StateGraph(Chain).add_sequence(steps).add_edge(START, "work0")


def fan_out_graph(node: Callable) -> StateGraph:
    graph = StateGraph(FanOut)
    graph.add_node("work", node(lambda i: {"results": [result(i)]}))
    graph.add_node("count", node(lambda state: {"done": len(state["results"])}))
    scatter = node(lambda state: [Send("work", i) for i in range(state["n"])])
    return graph.add_conditional_edges(START, scatter, ["work"]).add_edge("work", "count")


@task
async def work(i: int) -> Result:
    return result(i)


async def fan_out_tasks(state: dict) -> dict:
    return {"done": len(await asyncio.gather(*(work(i) for i in range(state["n"]))))}


def on_the_loop(function: Callable) -> Callable:
    """An async graph would send a plain function to a thread, which is slower."""

    async def node(state):
        return function(state)

    return node


async def open_saver(database: Path | str, api: str, stack: AsyncExitStack):
    serde = JsonPlusSerializer(allowed_msgpack_modules=[(Result.__module__, Result.__name__)])
    match database, api:
        case Path(), "sync":
            connection = sqlite3.connect(database, check_same_thread=False)
            saver = SqliteSaver(stack.enter_context(closing(connection)), serde=serde)
        case Path(), _:
            connection = await stack.enter_async_context(aiosqlite.connect(database))
            saver = AsyncSqliteSaver(connection, serde=serde)
        case _, "sync":
            saver = stack.enter_context(PostgresSaver.from_conn_string(database))
            saver.serde = serde
            saver.setup()
        case _, "pool":  # only the async saver uses a pool's connections at once
            settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
            pool = AsyncConnectionPool(database, kwargs=settings, min_size=POOL_SIZE, open=False)
            saver = AsyncPostgresSaver(await stack.enter_async_context(pool), serde=serde)
            await pool.wait()
            await saver.setup()
        case _:
            opening = AsyncPostgresSaver.from_conn_string(database, serde=serde)
            saver = await stack.enter_async_context(opening)
            await saver.setup()
    return saver


@asynccontextmanager
async def jobs(database: Path | str, api: str) -> AsyncIterator[dict[str, Job]]:
    async with AsyncExitStack() as stack:
        saver = await open_saver(database, api, stack)
        threads = stack.enter_context(ThreadPoolExecutor(WORKLOADS["runs"].size))
        node = (lambda function: function) if api == "sync" else on_the_loop
        chain, short_run, fan_out = (
            build(node).compile(checkpointer=saver)
            for build in (chain_graph, short_run_graph, fan_out_graph)
        )
        if api == "functional":
            fan_out = entrypoint(checkpointer=saver)(fan_out_tasks)

        async def run(graph, n: int) -> int:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": n + 10}
            arguments = ({"n": n, "done": 0}, config)
            if api == "sync":
                call = asyncio.wrap_future(
                    threads.submit(graph.invoke, *arguments, durability="sync")
                )
            else:
                call = graph.ainvoke(*arguments, durability="sync")
            return (await call)["done"]

        async def runs(n: int) -> int:
            return sum(await asyncio.gather(*(run(short_run, STEPS_PER_RUN) for _ in range(n))))

        yield {"chain": partial(run, chain), "fan_out": partial(run, fan_out), "runs": runs}
