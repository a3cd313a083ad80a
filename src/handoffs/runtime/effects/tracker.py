"""What one run knows of its effects now, which may be more than its outcomes say."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import msgspec

from handoffs.core.effects import IN_DOUBT, Effect, EffectState, Event
from handoffs.core.errors import UsageError
from handoffs.core.fingerprints import CHANGING
from handoffs.core.outcomes import Cause, cause
from handoffs.ledger.records import Moved
from handoffs.runtime.effects import book
from handoffs.runtime.effects.book import Delivery
from handoffs.runtime.effects.contention import RunContests
from handoffs.runtime.effects.recheck import read_after_write
from handoffs.runtime.effects.settling import Settling
from handoffs.runtime.recall import namesakes, recall

if TYPE_CHECKING:
    from handoffs.ledger.history import StepLog
    from handoffs.runtime.effects.declaring import EffectTarget
    from handoffs.runtime.runs import Run
    from handoffs.runtime.steps import Step
    from handoffs.runtime.targets import Call, Target

_CAUSES_KEPT = 20


class RunEffects:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.now = run.history.effects
        self.learn = run.history.learn
        self.recorded = set(self.now)  # those that this run's records speak of
        self.handed_over: set[str] = set()  # to a person, by this execution
        self.steps = run.history.effect_steps  # for each effect, the last step here to want it
        self.calls: dict[str, tuple[Target[Any], Call]] = {}  # by effect, to read back or undo
        self.contests = RunContests(run.history)
        self.committing: set[str] = set()  # those whose `sent` is on its way to the disk
        self.sent_here: set[str] = set()  # by this execution
        self.key_users: dict[str, Target[Any]] = {}  # by the key's cell
        # By an effect's name: the parts of its scope that it has been seen to write to.
        self.changing: dict[str, set[str]] = {}
        for effect in self.now.values():
            self.note_changing(effect)
        # By effect: the step that gave another secret before that write than it gives now.
        self.other_secret: dict[str, str] = {}
        self.chosen_before: Sequence[str] = ()  # by a model on another runner, latest first

    def note(self, step: str, effect: Effect) -> None:
        """Record that a step stands for this effect, and its state."""
        self.learn(effect)
        self.steps[effect.id] = step
        self.recorded.add(effect.id)
        self._run.append(Moved(step, effect))

    def before_a_wait(self, caller: Step) -> None:
        read_after_write(caller)

    def note_changing(self, effect: Effect) -> None:
        for path, found in effect.scope:
            if found == CHANGING:
                self.changing.setdefault(effect.name, set()).add(path)

    def note_if_unsent(self, step: Step) -> None:
        """An outcome may list only what has a record, even an effect that never passed the door."""
        assert step.effect
        if step.effect.id not in self.recorded:
            effect = self.now[step.effect.id]
            state: EffectState = "not_applied" if effect.version else "proposed"
            step.announce()
            self.recorded.add(effect.id)
            self._run.append(Moved(step.id, msgspec.structs.replace(effect, state=state)))

    def present(self, listed: Effect) -> Effect:
        """An effect from an outcome, in the state that it has now."""
        now = self.now.get(listed.id, listed)
        state = "unknown" if now.state == "sent" else now.state
        return msgspec.structs.replace(now, state=state, reused=listed.reused)

    def doubts(self, effects: Iterable[Effect], known: Sequence[Cause]) -> list[Cause]:
        """A cause for each effect in doubt that the `known` causes do not speak of."""
        doubts = [self.doubt(effect) for effect in effects if effect.lowers][:_CAUSES_KEPT]
        said = " ".join(each.reason.message for each in known if each.status == "unknown")
        return [each for each in doubts if each.reason.message not in said]

    def ruled_out(self, told: Mapping[str, Effect]) -> list[str]:
        """The writes that a step was told were unknown, and that have since proved absent."""
        doubted = (each for each in told.values() if each.state == "unknown")
        return [each.action for each in doubted if self.now[each.id].state == "not_applied"]

    def doubt(self, effect: Effect) -> Cause:
        message = f"{effect.action} may or may not have happened. Do not repeat it"
        if effect.contained:
            return cause("unknown", "effect_unknown", f"{message} before you look at what it did.")
        command = f"handoffs resolve {effect.send_id}"
        message += f": find out, then run `{command} --applied` or `{command} --not-applied`."
        return cause("unknown", "effect_unknown", message)

    async def move(self, delivery: Delivery, event: Event, **changes: Any) -> Delivery | None:
        """Change an effect under the run's fence. None if someone else changed it first."""
        moved = delivery.after(event, **changes)
        step = self.steps.get(moved.effect.id, moved.effect.step)
        if moved.effect.lowers and not (known := self.now[moved.effect.id]).lowers:
            # The commit lands even if its step ends meanwhile, so it counts as in doubt from here.
            self.now[known.id] = msgspec.structs.replace(known, state="unknown")
        if not await self._run.commit([Moved(step, moved.effect)], [moved.put()]):
            return None
        self.learn(moved.effect)
        await self.release(moved)
        return moved

    async def release(self, moved: Delivery) -> None:
        """If an effect is settled, let go of whatever waited for that."""
        await self._run.host.desk.close_items(moved)
        if self._run.history.items and not moved.effect.lowers:
            self._run.inbox.interrupt()

    async def refresh(self) -> None:
        """Read again each effect in doubt."""
        for effect in [each for each in self.now.values() if each.state in IN_DOUBT]:
            delivery = await book.load(self._run.ledger, effect.id)
            if delivery and delivery.effect.version > self.now[effect.id].version:
                self.note(self.steps[effect.id], delivery.effect)

    async def settle_loose_ends(self, patiently: bool) -> None:
        """Settle what the run has moved on from, or else put it in the inbox."""
        if not any(effect.lowers for effect in self.now.values()):
            return
        await self._run.commit([])  # so that a `sent` on its way to the disk has got there
        ends: list[Awaitable[object]] = []
        for effect in self.now.values():
            if not effect.lowers or (patiently and effect.id in self.handed_over):
                continue
            if patiently and self._run.away and (queue := self.queue_of(effect.id)):
                ends.append(self._run.away.settle(effect.id, queue))
            else:
                settling = self.settling(effect.id)
                ends.append(settling.settle() if patiently else settling.hand_to_person())
        await asyncio.gather(*ends)

    def settling(self, id: str) -> Settling:
        target, call = None, None
        with contextlib.suppress(UsageError):
            target, call = self.call_of(self.now[id])
        return Settling(self._run, id, target, call)

    def queue_of(self, id: str) -> str:
        """The queue that an effect declares, or else the one it was made on, away from its run."""
        with contextlib.suppress(UsageError):
            if declared := self.call_of(self.now[id])[0].original.queue:
                return declared
        log = self._run.history.steps.get(self.steps.get(id, ""))
        return log.start.queue if log else ""

    def call_off(self, children: Iterable[StepLog]) -> None:
        """Tell the effects of a canceled step, none of whose code is running, if we have them."""
        for child in children:
            if child.effect:
                for target in namesakes("effect", child.start.name).values():
                    cast("EffectTarget[Any]", target).call_off(self._run, child.effect.id)

    def call_of(self, effect: Effect) -> tuple[Target[Any], Call]:
        """The effect's function and arguments, even if its step was replayed or never reached."""
        if effect.id in self.calls:
            return self.calls[effect.id]
        return recall(self._run, self._run.history.steps[self.steps[effect.id]].start)
