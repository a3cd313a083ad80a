"""The model calls of a wrapped agent. Its framework owns the conversation, so what we know of one
is found again from the messages of each request."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import to_json

from handoffs.core.outcomes import NotCompleted, Stop
from handoffs.core.payloads import digest
from handoffs.llm.call import Answer, call_model
from handoffs.llm.identity import ReplyKey, replays_earlier_release
from handoffs.llm.loop_detection import LoopDetector
from handoffs.llm.request import FRAME_TOKENS, TOOL_PROMPT_TOKENS, CallIds, Request
from handoffs.llm.worker import ModelWorker
from handoffs.runtime.branches import BRANCH
from handoffs.runtime.steps import Step

Notes = Mapping[int, Sequence[str]]  # user messages of ours, by the message that they follow


class Prompt(NamedTuple):
    """What a framework is about to send.

    A recorded reply is found again by `messages`, which leave out times and ids. There is one
    list of entries for each of the framework's messages. Instructions go in `setting` with the
    schemas, since many hold today's date.
    """

    messages: Sequence[Sequence[Any]]
    setting: Any
    provider: str | None
    answered: Sequence[str]  # the ids of all calls whose results it holds
    request: Callable[[Notes], Request]
    read: Callable[[Answer], tuple[int, list[str]]]  # a reply's input tokens, and its call ids
    thread: object = None  # the framework's run, if that may drop the calls from its messages


@dataclasses.dataclass
class _Turn:
    """One reply, and what its conversation had come to by then."""

    number: int
    loops: LoopDetector
    writes: list[Step]  # that the model chose, up to and including this reply's
    # Its tool calls, each with its result and whether it wrote, until the model has heard them.
    results: list[tuple[str, str, bool]] = dataclasses.field(default_factory=list)


class _Measured(NamedTuple):
    key: tuple[str, str]  # the digests of a request's setting and of its messages
    most_tokens: int
    notes: dict[int, tuple[str, ...]]  # those that were sent in it before
    follows: _Turn | None  # the last reply to a request that it continues


class ModelCalls:
    def __init__(self, worker: ModelWorker[Any], step: Step) -> None:
        self._worker, self._step = worker, step
        self.ids = CallIds()
        self.failures: dict[str, NotCompleted] = {}  # of each step's latest model call
        self.turns: Counter[str] = Counter()  # by step
        self.latest = ""  # the digest of the agent's own last conversation
        self._counted: dict[tuple[str, str], int] = {}  # tokens, as the provider counted them
        # The framework never sees our notes, and providers cache and sign what they were sent.
        self._notes: dict[tuple[str, str], tuple[str, ...]] = {}
        self._by_call: dict[str, _Turn] = {}  # by the id of each of its tool calls
        self._by_request: dict[str, _Turn] = {}  # by the digest of the messages before it
        self._by_thread: dict[object, _Turn] = {}  # the latest

    async def reply(self, prompt: Prompt, is_in_tool: bool) -> Answer:
        worker, branch = self._worker, BRANCH.get()
        if branch is None or is_in_tool:
            # A tool that is entered again asks again, so these are paid for and never replayed.
            branch = self._step.branch.fork(f"in a tool, under fence {self._step.run.fence}")
        step = branch.step
        step.parks_at_once = True
        key, most_tokens, notes, follows = self._measure(prompt)
        turn, warning = self._next_turn(prompt, step, follows)
        if not is_in_tool:
            counted = self.turns[step.id]
            self.turns[step.id] = max(counted, turn.number) if worker.is_graph else counted + 1
            if self.turns[step.id] > worker.max_turns:
                step.close([worker.out_of_turns().cause])

        last = len(prompt.messages) - 1
        notes[last] = (warning,) if warning else ()
        request, reply_key = prompt.request(notes), ReplyKey(key[1], bool(prompt.answered))
        try:
            answer = await call_model(
                branch, request, reply_key, most_tokens + len(warning), worker.gate, worker.price
            )
        except NotCompleted as failure:
            if not is_in_tool:
                self.failures[step.id] = failure
            raise
        self.failures.pop(step.id, None)

        counted, ids = prompt.read(answer)
        if counted:
            self._counted[key] = counted
        self._notes[key] = notes[last] + answer.notes
        if ids and (first := self._by_call.get(ids[0])) and first.number == turn.number:
            turn.writes = first.writes  # its node has been entered again
        self._by_call |= dict.fromkeys(ids, turn)
        self._by_request[key[1]] = turn
        if prompt.thread:
            self._by_thread[step.id, prompt.thread] = turn
        self.ids.taken.update(ids)
        if step is self._step and not is_in_tool:
            self.latest = key[1]
        return answer

    def writes_beside(self, call_id: str | None) -> list[Step] | None:
        """The writes of the conversation in which a model made this call, if one did."""
        turn = self._by_call.get(call_id or "")
        return turn.writes if turn else None

    def note_result(self, call_id: str | None, call: str, result: str, wrote: bool) -> None:
        if turn := self._by_call.get(call_id or ""):
            turn.results.append((call, result, wrote))

    def _next_turn(self, prompt: Prompt, step: Step, follows: _Turn | None) -> tuple[_Turn, str]:
        """The turn that this request begins, and what the model must be told of its last calls."""
        answered = (self._by_call.get(id) for id in reversed(prompt.answered))
        before = self._by_thread.get((step.id, prompt.thread)) or next(filter(None, answered), None)
        number = 1 + max(each.number if each else 0 for each in (before, follows))
        results = before.results if before else []
        if before and results:
            loops, before.results = before.loops, []
        else:
            loops = LoopDetector(step.target.name, self._worker.max_repeats)
        # A copy, because a graph may continue one conversation in several branches.
        turn = _Turn(number, loops, list(before.writes) if before else [])
        try:
            return turn, loops.after(results) if results else ""
        except Stop as stop:
            if not replays_earlier_release(step):  # which let this conversation go on
                step.close([stop.cause])
            return turn, ""

    def _measure(self, prompt: Prompt) -> _Measured:
        """A request may hold a token for each byte that its provider has not yet counted."""
        material = _json(prompt.setting)
        setting, said, notes, follows = digest(material, 16), "", {}, None
        tokens = len(material) + TOOL_PROMPT_TOKENS.get(prompt.provider or "", 0)
        for place, entries in enumerate(prompt.messages):
            follows = self._by_request.get(said, follows) if said else None
            for entry in map(_json, entries):
                said = digest(said.encode() + entry, 16)
                tokens = self._counted.get((setting, said)) or tokens + len(entry) + FRAME_TOKENS
            if entries and (noted := self._notes.get((setting, said))):
                notes[place] = noted
        return _Measured((setting, said), tokens, notes, follows)


def with_notes(
    messages: Sequence[Any], notes: Notes, as_message: Callable[[str], Any]
) -> list[Any]:
    return [
        each
        for place, message in enumerate(messages)
        for each in (message, *map(as_message, notes.get(place, ())))
    ]


def _json(data: Any) -> bytes:
    return to_json(data, bytes_mode="base64", fallback=lambda other: type(other).__name__)
