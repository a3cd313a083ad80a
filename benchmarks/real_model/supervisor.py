"""Let a real model plan for two Python workers, and count how its teams end.

    python -m benchmarks.real_model.supervisor --base-url http://127.0.0.1:8080/v1 --model NAME

The exit code is 1 if a team completed with a wrong state, or under four in five completed.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pydantic import BaseModel

import handoffs as hf
from benchmarks.real_model.endpoint import chat_model, parser_for, stop_if_unusable
from benchmarks.real_model.task import Case, Counts, Trend, Verdict, cases, counts, rate_trend
from handoffs.ledger.history import History

GOALS = (
    "Find the trend of the error rate.",
    "Fetch the readings, then compare them to get the trend.",
    "Did the release make things worse?",
    "We shipped an hour ago, and on-call wants to know which way errors are heading.",
    "Report whether the error rate rose, fell or stayed the same.",
)


class Finding(BaseModel):
    readings: dict[str, Counts] | None = None
    trend: Trend | None = None


@hf.worker(tools=[counts])
async def fetch() -> dict[str, Counts]:
    """Gets the readings."""
    return await counts()


@hf.worker
async def compare(readings: dict[str, Counts] | None) -> Trend:
    """Gives the trend. Needs the readings."""
    if readings is None:
        raise ValueError("there are no readings yet")
    return rate_trend(Verdict(**readings, rate="same"))


async def run_trial(case: Case, goal: str, planner: hf.Agent, given, ledger: Path) -> str:
    @hf.flow
    async def team():
        return await hf.supervise(
            Finding(),
            plan=planner,
            done=lambda state: state.trend is not None,
            workers=[fetch, compare],
            max_rounds=given.max_rounds,
            goal=goal,
        )

    began = time.monotonic()
    outcome = await hf.run(team, ledger=ledger, deps=case)
    stop_if_unusable(outcome)
    ending = f"{outcome.status} ({outcome.reason.code})"
    if isinstance(outcome, hf.Completed):
        ending = "completed right" if outcome.value.trend == case.truth else "completed wrong"
    print(f"{goal!r}: {ending}, {time.monotonic() - began:.0f} s")
    for number, plan in enumerate(await plans_of(outcome.run, ledger), 1):
        print(f"    plan {number}: {plan}", flush=True)
    return ending


async def plans_of(run: str, ledger: Path) -> list[str]:
    async with hf.Runtime(ledger) as runtime:
        history = await History(run).catch_up(runtime.host.ledger)
    ends = [step.end for step in history.root.walk() if step.start.name == "planner" and step.end]
    return [
        ", ".join(f"{task['worker']} into {task['into']}" for task in end.value.plain()["tasks"])
        if end.status == "completed"
        else end.reason.message
        for end in ends
    ]


async def main(given: argparse.Namespace) -> int:
    model = chat_model(given)
    endings: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for place, case in enumerate(cases(given.trials, given.seed)):
            settings = {"temperature": given.temperature, "max_tokens": given.max_tokens}
            planner = hf.Agent("planner", model=model, settings=settings)
            goal = GOALS[place % len(GOALS)]
            endings[await run_trial(case, goal, planner, given, Path(folder) / "ledger.db")] += 1
    print()
    for ending, number in endings.most_common():
        print(f"{ending:<32}{number:>4}")
    return 1 if endings["completed wrong"] or endings["completed right"] < 0.8 * given.trials else 0


if __name__ == "__main__":
    parser = parser_for("benchmarks.real_model.supervisor", __doc__)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0, help="chooses the numbers")
    parser.add_argument("--max-rounds", type=int, default=4)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--max-tokens", type=int, default=300, help="for each reply")
    sys.exit(asyncio.run(main(parser.parse_args())))
