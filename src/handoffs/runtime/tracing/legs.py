"""One leg of a run's trace: from its start or resume until it ends, parks or is interrupted. A
runner that performs one step on a queue has a leg of its own, from that step down.

A crash does not end a leg. A step's span id follows from the leg and the step, so the next owner
opens the same spans again, and the children that were already exported get their parents.

An ended span is held until the ledger says that it is reported, and only then handed to the
provider. So the next owner knows which spans died unreported, and reports none twice.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind

from handoffs.core.logs import logger
from handoffs.core.payloads import digest
from handoffs.ledger.history import StepLog
from handoffs.ledger.ledger import add_record
from handoffs.ledger.records import Ended, Reported, Start, Traced
from handoffs.ledger.store import Write
from handoffs.runtime.endings import start_of
from handoffs.runtime.tracing.contexts import ChosenIds, carrier_of, context_of, within
from handoffs.runtime.tracing.conventions import describe, opening, wants_content

if TYPE_CHECKING:
    from handoffs.runtime.steps import Step

REPORT_AFTER_S = 1.0
_MOST_HELD = 256  # well within the SDK's queue, which drops spans past 2,048

log = logger()


class Leg:
    _traced: Traced
    _root: Span
    _timer: asyncio.TimerHandle | None = None
    _is_over = False

    def __init__(self, top: Step, tracer: trace.Tracer) -> None:
        self._top, self._run, self._ids = top, top.run, ChosenIds(tracer)
        self._content = top.run.secrets if wants_content() else None
        self._began = top.run.clock.now()
        self._spans: dict[str, Span] = {}  # of the steps at work
        self._logs: dict[str, StepLog] = {}  # of those whose spans are still to be ended
        self._left_open: dict[str, StepLog] = {}  # by a crash, and not reached since
        self._held: list[tuple[Span, float]] = []  # each with the time of its end
        earlier = top.log.walk() if top.log else ()
        self._tick = max(((it.end or it.start).tick for it in earlier), default=0)

    @classmethod
    def of(cls, top: Step) -> Leg | None:
        tracer, log = trace.get_tracer("handoffs"), top.log
        parent = _parent_of(top)
        if parent is None or isinstance(tracer, trace.NoOpTracer):
            return None
        leg, own = cls(top, tracer), _log_of(top)
        if top.parent:  # the step's own span is its owner's
            own.start = Start("", "note", f"queue {own.start.queue}", leg._began, 0)
        if log and log.reported and not log.reported.is_last and leg._ids.honoured:
            leg._take_up(own, log, log.reported.tick)
        else:
            leg._set_out(own, parent)
        leg._spans[top.id], leg._logs[top.id] = leg._root, own
        return leg

    def _set_out(self, own: StepLog, parent: dict[str, str]) -> None:
        is_resumed = self._top.log and self._top.log.legs
        at = self._began if is_resumed else own.start.at
        self._traced = traced = Traced(own.id, {}, parent, at, self._tick)
        resumer = trace.get_current_span().get_span_context()
        links = [trace.Link(resumer)] if is_resumed and resumer.is_valid else []
        self._root = self._open(own, context_of(parent), links)
        traced.span = carrier_of(within(self._root))
        self._run.append(traced)

    def _take_up(self, own: StepLog, top: StepLog, reported: int) -> None:
        """Go on with a leg that a crash cut short."""
        self._traced = top.legs[-1]
        known = _span_in(self._traced.span)
        self._ids.trace_id, self._ids.span_id = known.trace_id, known.span_id
        self._root = self._open(own, context_of(self._traced.parent), [])
        for step in _unreported(top, reported):
            if step.end:
                self._hold(self._start(step), step, "", self._began)
            else:
                self._left_open[step.id] = step
        self._report_soon()

    # A step's life

    def begin(self, step: Step) -> None:
        assert step.parent
        if step.log and step.log.end and step.log.end.tick > self._traced.tick:
            # Its result could not be replayed, but it has had its span.
            self._spans[step.id] = self._stand_in(step.id)
        else:
            self._left_open.pop(step.id, None)
            self._logs[step.id] = own = _log_of(step)
            self._spans[step.id] = self._start(own, self._spans[step.parent.id])

    async def enter(self, step: Step) -> None:
        """In a step's own task: make its span the parent of those that its code starts."""
        if span := self._spans.get(step.id):
            context.attach(trace.set_span_in_context(span))
        if step is self._top:
            await self._run.commit([])  # no span may name a leg that a crash could make us forget

    def end(self, step: Step, end: Ended) -> None:
        self._tick = end.tick
        self._close(step, end, "")
        if step is self._top:
            self._finish()
        elif len(self._held) >= _MOST_HELD:
            self._report()
        else:
            self._report_soon()

    def leave(self) -> None:
        """The execution stops with steps still open."""
        if not self._is_over:
            for step in reversed(list(self._top.open_steps())):
                self._close(step, None, "parked" if step.waiting else "interrupted")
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

    # Spans

    def _stand_in(self, step: str) -> Span:
        root = self._root.get_span_context()
        return self._root if step == self._top.id else NonRecordingSpan(_below(root, step))

    def _start(self, step: StepLog, parent: Span | None = None) -> Span:
        self._ids.span_id = _below(self._root.get_span_context(), step.id).span_id
        return self._open(step, within(parent or self._stand_in(step.start.parent)), [])

    def _open(self, step: StepLog, parent: Context, links: list[trace.Link]) -> Span:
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
        add_record(write, Reported(self._top.id, self._tick, self._is_over))
        self._run.ledger.submit(write, functools.partial(_hand_over, held))


def _log_of(step: Step) -> StepLog:
    return StepLog(step.id, step.log.start if step.log else start_of(step))


def _span_in(carried: dict[str, str]) -> SpanContext:
    return trace.get_current_span(context_of(carried)).get_span_context()


def _below(root: SpanContext, step: str) -> SpanContext:
    """The span of a step in the leg that has this root."""
    id = int(digest(f"{root.span_id} {step}".encode(), 8), 16)
    return SpanContext(root.trace_id, id, False, root.trace_flags, root.trace_state)


def _parent_of(top: Step) -> dict[str, str] | None:
    """A run's first leg is below its caller's span, and its others are below the first. A leg on
    a queue is below its step's span, and there is none unless the run's owner traces."""
    log, steps = top.log, top.run.history.steps
    if top.parent is None:
        return log.legs[0].span if log and log.legs else _log_of(top).start.caller or {}
    while log and (log := steps.get(log.start.parent)):
        if log.legs:
            sender = _below(_span_in(log.legs[-1].span), top.id)
            return carrier_of(within(NonRecordingSpan(sender)))
    return None


def _unreported(top: StepLog, reported: int) -> Iterator[StepLog]:
    """The steps that may have had a span in the last leg, and whose spans were not reported."""
    stack = [(child, True) for child in top.children]
    while stack:
        step, parent_is_owed = stack.pop()
        if step.end:
            is_owed = step.end.tick > reported
        else:
            is_owed = parent_is_owed or step.start.tick > top.legs[-1].tick
        if is_owed:
            yield step
        if step.start.queue == top.start.queue:  # or else another runner reports what is below
            stack += [(child, is_owed) for child in step.children]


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
