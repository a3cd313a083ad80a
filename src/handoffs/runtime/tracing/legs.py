"""One leg of a run's trace: from its start or resume until it ends, parks or is interrupted.

A crash does not end a leg. A step's span id follows from the leg and the step, so the next owner
opens the same spans again, and the children that were already exported get their parents.

An ended span is held until the ledger says that it is reported, and only then handed to the
provider. So the next owner knows which spans died unreported, and reports none twice.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind

from handoffs.core.payloads import digest
from handoffs.ledger.history import StepLog
from handoffs.ledger.ledger import add_record
from handoffs.ledger.records import ROOT, Ended, Reported, Traced
from handoffs.ledger.store import Write
from handoffs.runtime.endings import start_of
from handoffs.runtime.tracing.contexts import ChosenIds, carrier_of, context_of, within
from handoffs.runtime.tracing.conventions import describe, opening, wants_content

if TYPE_CHECKING:
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step

REPORT_AFTER_S = 1.0
_MOST_HELD = 256  # well within the SDK's queue, which drops spans past 2,048

log = logging.getLogger("handoffs")


class Leg:
    _traced: Traced
    _root: Span
    _timer: asyncio.TimerHandle | None = None
    _is_over = False

    def __init__(self, run: Run, tracer: trace.Tracer) -> None:
        self._run, self._ids = run, ChosenIds(tracer)
        self._content = run.secrets if wants_content() else None
        self._began = run.clock.now()
        self._spans: dict[str, Span] = {}  # of the steps at work
        self._logs: dict[str, StepLog] = {}  # of those whose spans are still to be ended
        self._left_open: dict[str, StepLog] = {}  # by a crash, and not reached since
        self._held: list[tuple[Span, float]] = []  # each with the time of its end
        self._tick = 0

    @classmethod
    def of(cls, run: Run) -> Leg | None:
        tracer = trace.get_tracer("handoffs")
        return None if isinstance(tracer, trace.NoOpTracer) else cls(run, tracer)

    # A step's life

    def begin(self, step: Step) -> None:
        earlier = step.log
        own = StepLog(step.id, earlier.start if earlier else start_of(step))
        if step.parent is None:
            span = self._take_up(own) if self._was_cut_short() else self._set_out(own)
        elif earlier and earlier.end and earlier.end.tick > self._traced.tick:
            # Its result could not be replayed, but it has had its span.
            self._spans[step.id] = self._stand_in(step.id)
            return
        else:
            self._left_open.pop(step.id, None)
            span = self._start(own, self._spans[step.parent.id])
        self._spans[step.id], self._logs[step.id] = span, own

    async def enter(self, step: Step) -> None:
        """In a step's own task: make its span the parent of those that its code starts."""
        if span := self._spans.get(step.id):
            context.attach(trace.set_span_in_context(span))
        if step.parent is None:
            await self._run.commit([])  # no span may name a leg that a crash could make us forget

    def end(self, step: Step, end: Ended) -> None:
        self._tick = end.tick
        self._close(step, end, "")
        if step.parent is None:
            self._finish()
        elif len(self._held) >= _MOST_HELD:
            self._report()
        else:
            self._report_soon()

    def leave(self, root: Step) -> None:
        """The run stops with steps still open."""
        if not self._is_over:
            for step in reversed(list(root.open_steps())):
                self._close(step, None, "input_required" if step.waiting else "interrupted")
            self._finish()

    def _close(self, step: Step, end: Ended | None, otherwise: str) -> None:
        span, own = self._spans.pop(step.id, None), self._logs.pop(step.id, None)
        if span and own:
            own.end, own.reserved, own.charged = end, step.reserved, step.usage
            if step.log:
                own.charged_before = step.log.charged
            self._hold(span, own, otherwise, self._run.clock.now())

    def _finish(self) -> None:
        self._is_over = True
        for step in self._left_open.values():
            self._hold(self._start(step), step, "interrupted", self._began)
        self._report()

    # The leg's root

    def _was_cut_short(self) -> bool:
        history = self._run.history
        return bool(history.legs) and not history.reported.is_last and self._ids.honoured

    def _set_out(self, root: StepLog) -> Span:
        """The first leg is a child of its caller's span, and the others of the first leg."""
        history = self._run.history
        parent = history.legs[0].span if history.legs else carrier_of(None)
        at = self._began if history.legs else root.start.at
        self._traced = traced = Traced({}, parent, at, history.last_tick)
        caller = trace.get_current_span().get_span_context()
        links = [trace.Link(caller)] if history.legs and caller.is_valid else []
        self._root = self._open(root, context_of(parent) if history.legs else None, links)
        traced.span = carrier_of(within(self._root))
        self._tick = traced.tick
        self._run.append(traced)
        return self._root

    def _take_up(self, root: StepLog) -> Span:
        history = self._run.history
        self._traced, self._tick = history.legs[-1], history.last_tick
        known = trace.get_current_span(context_of(self._traced.span)).get_span_context()
        self._ids.trace_id, self._ids.span_id = known.trace_id, known.span_id
        self._root = self._open(root, context_of(self._traced.parent), [])
        for step in self._unreported():
            if step.end:
                self._hold(self._start(step), step, "", self._began)
                self._report_soon()
            else:
                self._left_open[step.id] = step
        return self._root

    def _unreported(self) -> Iterator[StepLog]:
        """The steps that may have had a span in this leg, which its last owner did not report."""
        history, found = self._run.history, {ROOT}
        for step in history.root.walk():
            if step.end:
                is_owed = step.end.tick > history.reported.tick
            else:
                is_owed = step.start.tick > self._traced.tick or step.start.parent in found
            if is_owed and step.id != ROOT:
                found.add(step.id)
                yield step

    # Spans

    def _span_id(self, step: str) -> int:
        root = self._root.get_span_context().span_id
        return root if step == ROOT else int(digest(f"{root} {step}".encode(), 8), 16)

    def _stand_in(self, step: str) -> Span:
        root = self._root.get_span_context()
        return NonRecordingSpan(
            SpanContext(
                root.trace_id, self._span_id(step), False, root.trace_flags, root.trace_state
            )
        )

    def _start(self, step: StepLog, parent: Span | None = None) -> Span:
        self._ids.span_id = self._span_id(step.id)
        return self._open(step, within(parent or self._stand_in(step.start.parent)), [])

    def _open(self, step: StepLog, parent: Context | None, links: list[trace.Link]) -> Span:
        name, attributes = opening(self._run.id, step)
        kind = SpanKind.CLIENT if step.start.kind == "model" else SpanKind.INTERNAL
        at = max(step.start.at, self._traced.at)
        return self._ids.tracer.start_span(name, parent, kind, attributes, links, _nanoseconds(at))

    # Reporting

    def _hold(self, span: Span, step: StepLog, otherwise: str, at: float) -> None:
        if span.is_recording():
            describe(span, step, otherwise, self._content)
            self._held.append((span, step.end.at if step.end else at))

    def _report_soon(self) -> None:
        if self._held and not self._timer:
            self._timer = self._run.loop.call_later(REPORT_AFTER_S, self._report)

    def _report(self) -> None:
        if self._timer:
            self._timer.cancel()
        held, self._held, self._timer = self._held, [], None
        # Not through the run, which takes no more records once it has begun to stop.
        write = Write(self._run.id, self._run.fence)
        add_record(write, Reported(self._tick, self._is_over))
        self._run.ledger.submit(write, functools.partial(_hand_over, held))


def _hand_over(held: list[tuple[Span, float]], verdict: object) -> None:
    if verdict != "ok":  # the next owner reports them
        return
    try:
        for span, at in held:
            span.end(_nanoseconds(at))
        if held:
            _flusher.flush_soon()
    except Exception:  # this runs inside the ledger's commit, which others are waiting for
        log.exception("The tracer provider failed to take a run's spans.")


class _Flusher:
    """Reported spans must not wait in the provider's batch, where a crash would lose them."""

    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "handoffs-traces")
        self._latest: concurrent.futures.Future[object] | None = None

    def flush_soon(self) -> None:
        flush = getattr(trace.get_tracer_provider(), "force_flush", None)
        latest = self._latest
        if flush and (latest is None or latest.running() or latest.done()):
            self._latest = self._thread.submit(flush)


def _nanoseconds(at: float) -> int:
    return int(at * 1e9)


_flusher = _Flusher()
