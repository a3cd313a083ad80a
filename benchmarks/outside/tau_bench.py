"""Whether the default guards get in the way of correct work, on recorded airline support runs.

    python benchmarks/outside/tau_bench.py gpt-4o-airline.json

The file is in historical_trajectories/ of https://github.com/sierra-research/tau-bench (Sierra,
MIT licence). Each run with reward 1 is played through an `hf.Agent` with default settings: a
scripted model makes the recorded calls, and the tools give the recorded replies. The customer's
turns are left out, so that a whole conversation is one handoff and the guards see all its writes.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import handoffs as hf
from handoffs.testing import ScriptedModel, tool_call

READS = [
    "calculate",
    "get_reservation_details",
    "get_user_details",
    "list_all_airports",
    "search_direct_flight",
    "search_onestop_flight",
    "think",
]
WRITES = [
    "book_reservation",
    "cancel_reservation",
    "send_certificate",
    "transfer_to_human_agents",
    "update_reservation_baggages",
    "update_reservation_flights",
    "update_reservation_passengers",
]
ANSWERS = 3  # the first, and the same again for each repair


class Playback:
    """One recorded run. Its tools report a refusal as text that starts with "Error"."""

    def __init__(self, messages: list[dict], raises: bool) -> None:
        calls = [call["function"] for each in messages for call in each.get("tool_calls") or ()]
        replies = [each["content"] for each in messages if each["role"] == "tool"]
        said = [each["content"] for each in messages if each["role"] == "assistant"]
        self.prompt = next(each["content"] for each in messages if each["role"] == "user")
        self.wanted = [
            (call["name"], json.loads(call["arguments"]))
            for call in calls
            if call["name"] in WRITES
        ]
        self.reached: list[tuple[str, dict]] = []
        self._raises, self._reply = raises, ""
        turns = [self._turn(call, reply) for call, reply in zip(calls, replies, strict=True)]
        answer = next(filter(None, reversed(said)), "Done.")
        tools = [hf.source(name=name)(self._tool(name)) for name in READS]
        tools += [hf.effect(name=name)(self._tool(name)) for name in WRITES]
        self.model = ScriptedModel(*turns, *[answer] * ANSWERS)
        self.agent = hf.Agent("support", model=self.model, tools=tools)

    def _turn(self, call: dict, reply: str):
        def turn(_):
            self._reply = reply
            return tool_call(call["name"], **json.loads(call["arguments"]))

        return turn

    def _tool(self, name: str):
        async def tool(**arguments: Any) -> str:
            if name in WRITES:
                self.reached.append((name, arguments))
                if self._raises and self._reply.startswith("Error"):
                    raise hf.NotApplied(self._reply)
            return self._reply

        return tool


async def report(runs: list[dict], raises: bool) -> int:
    """Prints a row, and returns the number of runs in which a write was blocked or held."""
    writes, repeats, blocked, reasons = 0, 0, 0, Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for run in runs:
            play = Playback(run["traj"], raises)
            outcome = await hf.run(play.agent, play.prompt, ledger=f"{scratch}/ledger")
            writes += len(play.wanted)
            # A model that repeats its last write exactly gets the recorded reply, with no wait.
            told = [text for request in play.model.requests for text in request.told]
            repeats += (reused := sum(text.startswith("Not done again") for text in told))
            blocked += len(play.reached) + reused != len(play.wanted)
            if outcome.status != "completed":
                reasons[f"`{outcome.status}` ({outcome.reason.code})"] += 1
    why = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
    style = "raises `hf.NotApplied`" if raises else "returns its error text"
    print(
        f"| {style} | {len(runs)} | {writes} | {repeats} | {blocked} | {reasons.total()} | {why} |"
    )
    return blocked


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path, help="gpt-4o-airline.json, or its folder")
    path = parser.parse_args().path
    path = path / "gpt-4o-airline.json" if path.is_dir() else path
    runs = [run for run in json.loads(path.read_text("utf-8")) if run["reward"] == 1]
    print("| A refused write | Runs | Writes | Reused | Blocked or held | Not completed | Why |")
    print("|---|---|---|---|---|---|---|")
    return int(sum(asyncio.run(report(runs, raises)) for raises in (False, True)) > 0)


if __name__ == "__main__":
    sys.exit(main())
