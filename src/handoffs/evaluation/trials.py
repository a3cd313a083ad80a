"""Running workers on cases, each case as a run of its own on a scratch ledger."""

from __future__ import annotations

import asyncio
import contextlib
import math
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, cast

import msgspec

from handoffs.core.budgets import Budget
from handoffs.core.errors import Unrecordable, UsageError
from handoffs.core.facts import NO_EVIDENCE, Evidence
from handoffs.core.outcomes import Completed, NotCompleted, Outcome, result_of
from handoffs.core.packing import Packed
from handoffs.core.payloads import Payload, adapter_for, encode, explain
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import Reader
from handoffs.evaluation.cases import Case, Ending, Result
from handoffs.evaluation.playback import Departure, Playback, value_for
from handoffs.evaluation.tasks import Timeline, tasks_in
from handoffs.evaluation.values import in_run, masked, rebuilt
from handoffs.ledger.records import ROOT, StepKind, Stored
from handoffs.runtime.budgets import Account
from handoffs.runtime.calls import settle
from handoffs.runtime.drivers import Entry
from handoffs.runtime.functions import FunctionTarget
from handoffs.runtime.results import Output
from handoffs.runtime.runtime import Runtime, run_id
from handoffs.runtime.sources import Source
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call, CheckFunction, Target

DEFAULT_USD = 10.0


class Contender(msgspec.Struct):
    """A worker to try. Its `recorded_checks` are not run, and give their recorded results."""

    worker: Target[Any]
    deps: Any = None
    recorded_checks: Collection[str] = ()

    def __post_init__(self) -> None:
        worker = self.worker
        if worker.kind != "worker":
            raise UsageError(f"{worker.name} is a {worker.kind}. Name a worker.")
        if worker.is_write:
            raise UsageError(
                f"{worker.name} works where its reads and writes cannot be held back, so it is "
                "never run on cases. Try it on live tasks, with `hf.split`."
            )


class Trial(msgspec.Struct):
    """One worker on one case."""

    result: Result
    departures: list[Departure] = []

    @property
    def passed(self) -> bool:
        return self.result.status == "completed" and not self.departures


class Purse:
    """One spending limit for all the runs of an evaluation. Calls reserve from it as from any
    budget. A `usd` that was not asked for lets a model with no price through, as a run's does."""

    def __init__(self, usd: float | None = None, tokens: int | None = None) -> None:
        Budget(usd=usd, tokens=tokens)  # refuses what is no amount
        limits = {"usd": usd, "tokens": tokens}
        self._given: dict[str, float] = {k: it for k, it in limits.items() if it is not None}
        self._account: Account | None = None

    def cover(self, root: Step) -> None:
        if self._account is None:
            self._account = account = Account(root)
            account.given = self._given
            account.limits |= {"usd": DEFAULT_USD, "handoffs": math.inf} | self._given
        root.accounts += (self._account,)

    @property
    def ran_out(self) -> str | None:
        """The limit that has refused a call."""
        return min(self._account.exhausted, default=None) if self._account else None

    @property
    def spent(self) -> dict[str, float]:
        return {
            name: self._account.used[name] if self._account else 0 for name in ("usd", "tokens")
        }


async def try_cases(
    cases: Mapping[str, Case],
    contenders: Sequence[Contender],
    purse: Purse,
    at_once: int,
    on_case: Callable[[], object] = lambda: None,
) -> dict[str, list[Trial]]:
    """Each contender's trial, by the case's id. Cases that the purse did not cover are left out."""
    for place, case in cases.items():  # before any money is spent
        for contender in contenders:
            _check_fit(contender, case, place)
    trials: dict[str, list[Trial]] = {}
    waiting = iter(cases.items())

    async def work(runtime: Runtime) -> None:
        for place, case in waiting:
            tried = [await _Staging(each, case, place, purse).on(runtime) for each in contenders]
            if purse.ran_out:  # passed or not: to keep only those that passed would flatter it
                return
            trials[case.id] = tried
            on_case()

    Source.evaluations += 1
    try:
        with tempfile.TemporaryDirectory(prefix="handoffs-eval-") as folder:
            async with Runtime(Path(folder, "ledger.db")) as runtime, asyncio.TaskGroup() as group:
                for _ in range(min(at_once, len(cases))):
                    group.create_task(work(runtime))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        Source.evaluations -= 1
    if purse.ran_out:  # what was nearly empty asked for shorter replies
        return {id: all for id, all in trials.items() if not any(map(_was_cut_off, all))}
    return trials


def _was_cut_off(trial: Trial) -> bool:
    return trial.result.code == "cut_off"


class _Staging(Target[Any]):
    """The first step of a trial's run: it puts the recording in place, then hands the task off."""

    kind: ClassVar[StepKind] = "flow"
    _playback: Playback
    _outcome: Outcome[Any] | None = None

    def __init__(self, contender: Contender, case: Case, place: str, purse: Purse) -> None:
        super().__init__("evaluation")
        self._contender, self._case, self._place, self._purse = contender, case, place, purse

    async def on(self, runtime: Runtime) -> Trial:
        secrets = runtime.host.secrets()
        secrets.learn(self._contender.deps)
        run = await runtime.finish(run_id(None), Entry(self, secrets, Call(self.name, {}, secrets)))
        playback = self._playback
        if playback.misfit:
            raise UsageError(f"{self._place}: {playback.misfit}")
        outcome = run if self._outcome is None or playback.departures else self._outcome
        if outcome.reason.code == "no_price":
            problem = outcome.reason.message.partition(", so")[0]
            raise UsageError(f"{problem}, so --usd cannot hold it. Use --tokens, or `price=`.")
        is_model = self._contender.worker.is_model
        if outcome.reason.code == "wrong_use" and is_model and not run.usage.tokens:
            raise UsageError(outcome.reason.message)  # such as no key: every case would fail
        await (history := Timeline(run.run)).catch_up(runtime.host.ledger)
        task = next(tasks_in(history), None)
        result = Result(
            status=cast(Ending, outcome.status),
            value=masked(Packed(result_of(outcome), secrets).plain),
            checks=list(outcome.checks),
            usage=run.usage,
            unpriced=bool(task and task.is_unpriced),
            seconds=task.seconds() if task else None,
        )
        if outcome.status != "completed":
            result.code, result.message = outcome.reason.code, outcome.reason.message
        if playback.doubts and self._case.outcome.status == "unknown":  # it was never settled
            reason = next(iter(playback.doubts.values())).reason
            result.status, result.code, result.message = "unknown", reason.code, reason.message
        missing = playback.missing_writes() if result.status == "completed" else []
        return Trial(result, playback.departures or missing)

    async def perform(self, step: Step) -> None:
        run, case, contender = step.run, self._case, self._contender
        self._playback = Playback(case, step)
        self._purse.cover(step)
        run.deps = contender.deps
        for handle, it in case.artifacts.items():
            maker = handle.partition(":")[2]
            value = Payload(msgspec.Raw(encode(it.value)), it.types)
            run.history.apply(Stored(maker, it.name, it.version, value, it.schema, (ROOT,)))
            run.artifact_evidence[maker] = Evidence(it.evidence)
        checks = tuple(map(self._check_for, contender.worker.checks))
        call = _call_for(contender, case, run.id, run.secrets)
        worker = contender.worker.changed(checks=checks)
        self._outcome = await settle(Step.under(step.branch, worker, call))

    def _check_for(self, check: CheckFunction) -> CheckFunction:
        name = check_name(check)
        if name not in self._contender.recorded_checks:
            return check
        recorded = {each.name: each.result for each in self._case.outcome.checks}.get(name)

        async def as_recorded(value: Any) -> bool:
            if recorded not in ("holds", "does_not_hold"):
                raise LookupError("the recording has no result for it")
            return recorded == "holds"

        as_recorded.__name__, as_recorded.__doc__ = name, check.__doc__
        return as_recorded


def check_name(check: CheckFunction) -> str:
    return str(getattr(check, "__name__", type(check).__name__)).strip("<>")


def _check_fit(contender: Contender, case: Case, place: str) -> None:
    """What can be known without running it. The tools of nested workers show when called."""
    tools = getattr(contender.worker, "tools", {})
    try:
        _call_for(contender, case, "", Secrets(b""))
        for call in case.calls:
            if call.status == "completed" and call.name in tools:
                value_for(tools[call.name], call)
    except (UsageError, Unrecordable, NotCompleted) as error:
        raise UsageError(f"{place}: {error}") from None


def _call_for(contender: Contender, case: Case, run: str, secrets: Secrets) -> Call:
    worker = contender.worker
    evidence = {id: Evidence(facts) for id, facts in case.evidence.items()}
    declared = worker.signature.types if isinstance(worker, FunctionTarget) else {}
    inputs = {}
    for name, plain in in_run(case.inputs, run).items():
        try:
            inputs[name] = _input(plain, case.types.get(name), declared.get(name, Any), evidence)
        except (Unrecordable, ValueError) as error:
            raise UsageError(
                f"the input {name} does not fit {worker.name}: "
                f"{explain(error).rstrip('.')}. Correct it, or export it again."
            ) from None
    call = worker.rebind(inputs, secrets, contender.deps)
    call.outcomes = [Completed(None, id=id, evidence=facts) for id, facts in evidence.items()]
    return call


def _input(plain: Any, types: Any, declared: Any, evidence: Mapping[str, Evidence]) -> Any:
    if types is None and not Output(declared).fits(plain, unchecked=False):
        # As when a model gave it, a person wrote it, or it was a secret
        with contextlib.suppress(Exception):  # a handoff does not hold inputs to their types
            return adapter_for(declared).validate_json(encode(plain))
    return rebuilt(plain, types, Reader(declared), lambda id: evidence.get(id, NO_EVIDENCE))
