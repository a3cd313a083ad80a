"""The one way to call a model: recorded, paid for, through its gate, and repeated when that helps.

Each attempt is a step of its own, so the ledger has one entry for each request to the provider.
"""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from typing import Any, ClassVar, NamedTuple

import msgspec

from handoffs.core.outcomes import Cause, Completed, NotCompleted, Outcome, Usage, decide
from handoffs.ledger.records import StepKind
from handoffs.llm.errors import TRANSIENT, ErrorContext, ModelFailure, failure_for, fault_in
from handoffs.llm.identity import ReplyKey, call_for
from handoffs.llm.metering import Passage, ReplyLimit
from handoffs.llm.prices import Price, Rates
from handoffs.llm.request import Attempt, Reply, Request
from handoffs.runtime.branches import Branch
from handoffs.runtime.calls import back_off, settle
from handoffs.runtime.gates.gate import Gate
from handoffs.runtime.gates.tickets import LONGEST_PAUSE_WAITED_S
from handoffs.runtime.progress import token_counter
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Target

DEFAULT_MAX_RETRIES = 5
FIRST_BACKOFF_S = 0.5
_JITTER = 0.25  # so that requests that were refused together come back apart

# By reason code: how often an unusable reply is asked for again, and what the model is told.
_SENT_BACK = {
    "cut_off": (1, "Your reply was too long and was cut off. Give it again, much shorter."),
    "empty_reply": (2, "Your reply was empty. Call a tool, or give your answer."),
    "malformed_call": (
        2,
        "A tool call in your reply could not be read, so none was run. "
        "Call only the tools that you have, with valid JSON arguments.",
    ),
}
_STREAM_FAILURES_ALLOWED = 2  # in a row, before a server is taken for one that cannot stream
_NOT_MADE = ("over_budget", "gate_refused", "wrong_use")
_NAMES_THE_LIMIT = re.compile(r"max_?(?:completion_?|output_?|new_)?tokens", re.IGNORECASE)
_STATES_A_MAXIMUM = re.compile(r"at most (\d+)|> (\d+), which is the maximum")
_LOWEST_LIMIT_TRIED = 512

# What servers have shown of themselves, by server and model.
_longest_replies: dict[object, int] = {}
_stream_failures: Counter[object] = Counter()


class Answer(NamedTuple):
    record: Any
    live: Any  # the framework's own object, unless the reply was replayed
    notes: tuple[str, ...]  # what was added to the request that got it
    conversation: str  # the digest under which it is recorded


async def call_model(
    caller: Branch,
    request: Request,
    key: ReplyKey,
    input_tokens: int,
    gate: Gate | None,
    price: Price | None,
) -> Answer:
    """The model's reply, or the one recorded under `key`. Raises `NotCompleted` if there is none.

    `input_tokens` is the most that the request can hold.
    """
    target = _ModelCall(request, input_tokens, gate, price)
    call = call_for(caller, target, key)
    step, earlier = Step.under(caller, target, call), None
    while not isinstance(outcome := await settle(step), Completed):
        if not target.prepare_again(step, outcome):
            raise NotCompleted(_with_its_origin(outcome, earlier))
        if outcome.reason.code in TRANSIENT:
            await back_off(step, outcome, FIRST_BACKOFF_S, _JITTER)
        step, earlier = step.again(), outcome
    return Answer(outcome.value, target.live, target.notes, call.plain["conversation"])


def _with_its_origin(last: Outcome[Any], earlier: Outcome[Any] | None) -> Outcome[Any]:
    """If a request could not even be made again, the first cause is why it had to be."""
    if earlier is None or last.reason.code not in _NOT_MADE:
        return last
    _, reason = decide([Cause("failed", each.reason) for each in (earlier, last)])
    return msgspec.structs.replace(earlier, reason=reason)


class _ModelCall(Target[Any]):
    """One request, and what its earlier attempts have changed about it."""

    kind: ClassVar[StepKind] = "model"
    holds_slot = False
    live: Any = None
    notes: tuple[str, ...] = ()
    _our_limit: int | None = None  # that a budget put on the last attempt
    _was_streamed = False
    _has_stream_failed = False  # in a way that a request without streaming may not
    _has_timed_out = False

    def __init__(
        self, request: Request, input_tokens: int, gate: Gate | None, price: Price | None
    ) -> None:
        super().__init__("model", gate=gate)
        self._request, self._input_tokens = request, input_tokens
        self._rates = Rates(request.models, price)
        self._server = request.server, request.name
        self._may_stream = (
            request.can_stream and _stream_failures[self._server] < _STREAM_FAILURES_ALLOWED
        )
        self._failures: Counter[str] = Counter()
        longest = _longest_replies.get(self._server, request.longest_reply)
        self._limit = ReplyLimit(request.max_tokens, longest, request.thinking_tokens)

    async def perform(self, step: Step) -> Any:
        request, rates = self._request, self._rates
        passage = Passage(
            step, (request.models[0].provider, request.server), self.gate, request.name
        )
        input_tokens = self._input_tokens + sum(map(len, self.notes))
        price = rates.most if rates.is_known else None
        async with passage.paid(price, input_tokens, self._limit) as limit:
            self._our_limit = None if limit == request.max_tokens else limit
            try:
                reply = await self._send(step, limit)
            except Exception as error:
                raise self._classified(error, step, passage) from None
            if reply.tokens:
                passage.used = rates.usage_of(reply.tokens, reply.usd)
            elif not passage.is_limited:
                passage.used = Usage(model_calls=1)
        # Some clients drop how a reply ended.
        is_at_limit = limit and reply.tokens and reply.tokens.output >= limit and not reply.ending
        code = "cut_off" if is_at_limit else fault_in(reply.ending)
        if code == "cut_off" and request.max_tokens == 1:  # as a classifier asks, on purpose
            code = None
        if code or (reply.is_empty and not request.allows_empty):
            raise ModelFailure(code or "empty_reply", request.name)
        if self._was_streamed:
            _stream_failures.pop(self._server, None)
        elif self._has_stream_failed:
            _stream_failures[self._server] += 1
        self.live = reply.live
        return reply.record

    async def _send(self, step: Step, limit: int | None) -> Reply:
        request = self._request
        limit_s = request.timeout_s * len(request.models)
        started = step.run.loop.time()
        with token_counter(step, request.name, self._may_stream) as on_text:
            self._was_streamed = on_text is not None
            try:
                async with asyncio.timeout(limit_s):
                    return await request.send(Attempt(limit, self.notes, on_text))
            finally:  # by the clock, since the framework's own deadline may have come first
                self._has_timed_out = step.run.loop.time() - started >= limit_s * 0.99

    def _classified(self, error: Exception, step: Step, passage: Passage) -> Exception:
        request, run = self._request, step.run
        context = ErrorContext(request.name, request.keys, run.secrets, run.clock.now())
        errors = error.exceptions if isinstance(error, ExceptionGroup) else [error]
        failures = [failure_for(each, context) for each in errors]
        if all(each.is_free for each in failures):
            passage.used = Usage(model_calls=1)
        if self._was_streamed and any(each.may_be_the_stream for each in failures):
            self._has_stream_failed, self._may_stream = True, False
        return failures[0] if len(failures) == 1 else ExceptionGroup("No model replied.", failures)

    def prepare_again(self, step: Step, outcome: Outcome[Any]) -> bool:
        """Whether to make another attempt after this one. If so, change what that needs."""
        is_replay = bool(step.log and step.log.end)
        is_next_recorded = step.next_id in step.run.history.steps
        if is_replay and not is_next_recorded and _was_final(step):
            return False
        reason = outcome.reason
        if not is_replay and self._lower_limit(outcome):
            return True
        if self._was_streamed and not self._may_stream and reason.code not in TRANSIENT:
            self._was_streamed = False
            return True  # showing progress must not fail a request that would work without it
        if reason.code in _SENT_BACK:
            return self._send_back(reason.code) or is_next_recorded
        if is_next_recorded:  # so a resumed call has all of its retries again
            return True
        self._failures["transient"] += 1
        retries = self._request.max_retries
        return (
            any(each.code in TRANSIENT for each in reason.causes or [reason])
            and not self._has_timed_out
            and (reason.retry_after or 0) <= LONGEST_PAUSE_WAITED_S
            and self._failures["transient"] <= (DEFAULT_MAX_RETRIES if retries is None else retries)
        )

    def _send_back(self, code: str) -> bool:
        times, note = _SENT_BACK[code]
        self._failures[code] += 1
        if self._failures[code] > times:
            return False
        if code == "cut_off":
            self._limit = self._limit._replace(is_generous=True)
        if note not in self.notes:
            self.notes += (note,)
        return True

    def _lower_limit(self, outcome: Outcome[Any]) -> bool:
        """A limit that a budget added may be more than the model allows."""
        limit, reason = self._our_limit, outcome.reason
        if not limit or limit <= _LOWEST_LIMIT_TRIED:
            return False
        if reason.code not in ("model_error", "context_full"):
            return False
        stated = _STATES_A_MAXIMUM.search(reason.message)
        if not (_NAMES_THE_LIMIT.search(reason.message) or str(limit) in reason.message):
            return False
        if stated and (most := int(stated[1] or stated[2])) < limit:
            _longest_replies[self._server] = most
            self._limit = self._limit._replace(longest=most)
        else:
            self._limit = self._limit._replace(given=limit // 2)
        return True


def _was_final(step: Step) -> bool:
    """Whether the caller of a replayed attempt went on to other steps after it."""
    assert step.parent and step.log and step.log.end
    ended = step.log.end.tick
    return any(later.start.tick > ended for later in step.parent.unreached.values())
