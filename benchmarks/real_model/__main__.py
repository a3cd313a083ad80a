"""Ask a real model whether an error rate changed, through `hf.Agent` and through plain Pydantic AI.

    python -m benchmarks.real_model --base-url http://127.0.0.1:8080/v1 --model NAME

Both get the same model, tool, words, output type and number of repairs. The exit code is 1 if a
wrong answer of ours completed, or if under nine in ten completed with the right one.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pydantic_ai
from pydantic_ai.models import Model

import handoffs as hf
from benchmarks.real_model.endpoint import chat_model, parser_for, stop_if_unusable
from benchmarks.real_model.task import INSTRUCTIONS, QUESTION, Case, Verdict, cases, counts

MAX_TURNS = 8
ENDINGS = ("right", "wrong", "no answer")


class Trial(NamedTuple):
    answer: Verdict | None
    note: str
    calls: int
    tokens: int

    def ending(self, case: Case) -> str:
        if self.answer is None:
            return "no answer"
        truth = Verdict(before=case.before, after=case.after, rate=case.truth)
        return "right" if self.answer == truth else "wrong"


async def ours(case: Case, model: Model, given: argparse.Namespace) -> Trial:
    said = []

    async def note_answer(verdict: Verdict) -> bool:
        said.append(verdict.rate)
        return True

    analyst = hf.Agent(
        "analyst",
        model=model,
        instructions=INSTRUCTIONS,
        tools=[counts],
        output=Verdict,
        checks=[note_answer],
        max_turns=MAX_TURNS,
        repairs=given.repairs,
        settings={"temperature": 0, "max_tokens": given.max_tokens},
    )
    with tempfile.TemporaryDirectory() as folder:
        outcome = await hf.run(analyst, QUESTION, ledger=Path(folder) / "ledger.db", deps=case)
    stop_if_unusable(outcome)
    answer = outcome.value if isinstance(outcome, hf.Completed) else None
    note = f"said {said}, {outcome.reason.code}"
    return Trial(answer, note, outcome.usage.model_calls, outcome.usage.tokens)


async def plain(case: Case, model: Model, given: argparse.Namespace) -> Trial:
    async def read():
        return await counts(case)

    analyst = pydantic_ai.Agent(
        model,
        instructions=INSTRUCTIONS,
        tools=[pydantic_ai.Tool(read, name="counts", description=counts.__doc__)],
        output_type=Verdict,
        retries=given.repairs,
        model_settings={"temperature": 0, "max_tokens": given.max_tokens},
    )
    usage, limits = pydantic_ai.RunUsage(), pydantic_ai.UsageLimits(request_limit=MAX_TURNS)
    try:
        answer = (await analyst.run(QUESTION, usage=usage, usage_limits=limits)).output
        note = f"said {answer.rate}, after {usage.tool_calls} reads"
    except pydantic_ai.AgentRunError as error:
        answer, note = None, type(error).__name__
    return Trial(answer, note, usage.requests, usage.total_tokens)


async def main(given: argparse.Namespace) -> int:
    pydantic_ai.BANNER_ENABLED = False
    model = chat_model(given)
    contestants = [each for each in (ours, plain) if given.only in (None, each.__name__)]
    totals = {each: Counter() for each in contestants}
    for number, case in enumerate(cases(given.trials, given.seed), 1):
        for contestant, total in totals.items():
            began = time.monotonic()
            trial = await contestant(case, model, given)
            total.update(
                {trial.ending(case): 1, "model calls": trial.calls, "tokens": trial.tokens}
            )
            print(
                f"{number:>3}. {case.truth}; {contestant.__name__}: {trial.ending(case)} "
                f"({trial.note}); {trial.calls} model calls, {time.monotonic() - began:.0f} s",
                flush=True,
            )

    print(f"\n{'':<14}" + "".join(f"{each.__name__:>10}" for each in totals))
    for row in (*ENDINGS, "model calls", "tokens"):
        print(f"{row:<14}" + "".join(f"{total[row]:>10,}" for total in totals.values()))
    total = totals.get(ours)
    return int(total is not None and (total["wrong"] > 0 or total["right"] < 0.9 * given.trials))


if __name__ == "__main__":
    parser = parser_for("benchmarks.real_model", __doc__)
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="chooses the numbers")
    parser.add_argument("--repairs", type=int, default=2, help="after a failed check")
    parser.add_argument("--max-tokens", type=int, default=1000, help="for each reply")
    parser.add_argument("--only", choices=["ours", "plain"])
    sys.exit(asyncio.run(main(parser.parse_args())))
