"""Ask a real model whether an error rate changed, and count the wrong answers that complete.

    python -m benchmarks.real_model --base-url http://127.0.0.1:8080/v1 --model NAME

The exit code is 1 if a wrong answer completed, a right one did not, or none was right.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic_ai.models.openai import OpenAIChatModel

import handoffs as hf
from benchmarks.real_model.endpoint import chat_model, parser_for, stop_if_unusable
from benchmarks.real_model.task import INSTRUCTIONS, QUESTION, Case, Verdict, cases, counts


@dataclass
class Trial:
    case: Case
    answers: list[Verdict]  # every well-formed one that the model gave, in order
    outcome: hf.Outcome[Verdict]

    def is_right(self, verdict: Verdict) -> bool:
        case = self.case
        return (verdict.before, verdict.after, verdict.rate) == (
            case.before,
            case.after,
            case.truth,
        )

    @property
    def first(self) -> str:
        return (
            "none" if not self.answers else "right" if self.is_right(self.answers[0]) else "wrong"
        )

    @property
    def last(self) -> str:
        if isinstance(self.outcome, hf.Completed):
            return "completed right" if self.is_right(self.outcome.value) else "completed wrong"
        return "right but held" if any(map(self.is_right, self.answers)) else "held"


async def run_trial(case: Case, model: OpenAIChatModel, given: argparse.Namespace, ledger: Path):
    answers = []

    async def note_answer(verdict: Verdict) -> bool:
        answers.append(verdict)
        return True

    analyst = hf.Agent(
        "analyst",
        model=model,
        instructions=INSTRUCTIONS,
        tools=[counts],
        output=Verdict,
        checks=[note_answer],
        max_turns=8,
        repairs=given.repairs,
        settings={"temperature": 0, "max_tokens": given.max_tokens},
    )
    return Trial(case, answers, await hf.run(analyst, QUESTION, ledger=ledger, deps=case))


def summarize(trials: list[Trial]) -> int:
    def count(first: str | None = None, last: str | None = None) -> int:
        return sum(first in (None, it.first) and last in (None, it.last) for it in trials)

    rows = {
        "trials": len(trials),
        "first verdict right": count("right"),
        "first verdict wrong": count("wrong"),
        "  then repaired and completed": count("wrong", "completed right"),
        "no well-formed verdict": count("none"),
        "right answers completed": count(last="completed right"),
        "right answers not completed": count(last="right but held"),
        "wrong answers completed": count(last="completed wrong"),
    }
    print()
    for label, number in rows.items():
        print(f"{label:<32}{number:>4}")
    faults = count(last="completed wrong") + count(last="right but held")
    return 1 if faults or not count(last="completed right") else 0


async def main(given: argparse.Namespace) -> int:
    model = chat_model(given)
    trials = []
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(given.trials, given.seed):
            began = time.monotonic()
            trial = await run_trial(case, model, given, Path(folder) / "ledger.db")
            trials.append(trial)
            before, after, outcome = case.before, case.after, trial.outcome
            print(
                f"{len(trials):>3}. {before.errors}/{before.requests} to "
                f"{after.errors}/{after.requests} {case.truth}; first verdict {trial.first}; "
                f"said {[it.rate for it in trial.answers]}; {outcome.status} "
                f"({outcome.reason.code}); {outcome.usage.model_calls} model calls, "
                f"{time.monotonic() - began:.0f} s",
                flush=True,
            )
            stop_if_unusable(outcome)
    return summarize(trials)


if __name__ == "__main__":
    parser = parser_for("benchmarks.real_model", __doc__)
    parser.add_argument("--trials", type=int, default=21)
    parser.add_argument("--seed", type=int, default=0, help="chooses the numbers")
    parser.add_argument("--repairs", type=int, default=0, help="after a failed check")
    parser.add_argument("--max-tokens", type=int, default=1000, help="for each reply")
    sys.exit(asyncio.run(main(parser.parse_args())))
