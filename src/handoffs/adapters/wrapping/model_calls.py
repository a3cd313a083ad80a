"""The model calls of a wrapped agent. Its framework owns the conversation, so what we know of one
is found again from the messages of each request."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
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
    read: Callable[[Answer], tuple[int, Iterable[str]]]  # a reply's input tokens, and its call ids


@dataclasses.dataclass
class _Turn:
    """The tool calls of one reply: each with its result, and whether it wrote."""

    loops: LoopDetector
    results: list[tuple[str, str, bool]] = dataclasses.field(default_factory=list)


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
        self._open_turns: dict[str, _Turn] = {}  # by call id

    async def reply(self, prompt: Prompt, is_in_tool: bool) -> Answer:
        worker, branch = self._worker, BRANCH.get()
        if branch is None or is_in_tool:
            # A tool that is entered again asks again, so these are paid for and never replayed.
            branch = self._step.branch.fork(f"in a tool, under fence {self._step.run.fence}")
        step = branch.step
        step.parks_at_once = True
        if not is_in_tool:
            self.turns[step.id] += 1
            if self.turns[step.id] > worker.max_turns:
                step.close([worker.out_of_turns().cause])

        key, most_tokens, notes = self._measure(prompt)
        loops, warning = self._detect_loop(prompt, step)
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
        self._open_turns |= dict.fromkeys(ids, _Turn(loops))
        self.ids.taken.update(self._open_turns)
        if step is self._step and not is_in_tool:
            self.latest = key[1]
        return answer

    def note_result(self, call_id: str | None, call: str, result: str, wrote: bool) -> None:
        if turn := self._open_turns.get(call_id or ""):
            turn.results.append((call, result, wrote))

    def _detect_loop(self, prompt: Prompt, step: Step) -> tuple[LoopDetector, str]:
        """The detector of this conversation, and what it has to tell the model."""
        turns = [self._open_turns.pop(id) for id in prompt.answered if id in self._open_turns]
        if not turns:
            return LoopDetector(step.target.name, self._worker.max_repeats), ""
        loops, results = turns[-1].loops, turns[-1].results
        try:
            return loops, loops.after(results) if results else ""
        except Stop as stop:
            if not replays_earlier_release(step):  # which let this conversation go on
                step.close([stop.cause])
            return loops, ""

    def _measure(self, prompt: Prompt) -> tuple[tuple[str, str], int, dict[int, tuple[str, ...]]]:
        """A request's digests, its most tokens, and the notes that were sent in it before.

        It may hold a token for each byte that its provider has not yet counted.
        """
        material = _json(prompt.setting)
        setting, said, notes = digest(material, 16), "", {}
        tokens = len(material) + TOOL_PROMPT_TOKENS.get(prompt.provider or "", 0)
        for place, entries in enumerate(prompt.messages):
            for entry in map(_json, entries):
                said = digest(said.encode() + entry, 16)
                tokens = self._counted.get((setting, said)) or tokens + len(entry) + FRAME_TOKENS
            if entries and (noted := self._notes.get((setting, said))):
                notes[place] = noted
        return (setting, said), tokens, notes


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
