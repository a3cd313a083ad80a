"""Finding out what became of an effect: from its sender, from a read-back, or from a person."""

from __future__ import annotations

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.effects import IN_DOUBT, Effect
from handoffs.core.errors import Unrecordable
from handoffs.core.inbox import InboxItem
from handoffs.core.packing import Packed
from handoffs.core.payloads import Payload
from handoffs.runtime.clock import Countdown
from handoffs.runtime.effects import book
from handoffs.runtime.effects.book import Delivery
from handoffs.runtime.effects.identity import other_scope
from handoffs.runtime.effects.sending import companion_task
from handoffs.runtime.faults import describe

if TYPE_CHECKING:
    from handoffs.runtime.effects.declaring import EffectTarget
    from handoffs.runtime.runs import Run
    from handoffs.runtime.targets import Call

DEFAULT_TIMEOUT_S = 300.0
_FIRST_PAUSE_S = 0.02
_LONGEST_PAUSE_S = 5.0
_LONGEST_POLL_S = 0.25


class Settling:
    """Without the effect's `target` and `call`, only its sender or a person can settle it."""

    def __init__(self, run: Run, id: str, target: Any, call: Call | None) -> None:
        self._run, self._id, self._call = run, id, call
        self._target: EffectTarget[Any] | None = target
        self._timeout_s = (target.timeout if target else None) or DEFAULT_TIMEOUT_S
        self._problem = ""
        self.found: Any = None

    async def settle(self, delivery: Delivery | None = None) -> Delivery | None:
        """The effect once no more can be learned here. If it is unknown, it is in the inbox."""
        while True:
            delivery = delivery or await self._load()
            if delivery is None:
                return None
            state = delivery.effect.state
            if state == "sent":
                delivery = await self.wait_for_sender(delivery)
            elif self._can_look(delivery.effect):
                delivery = await self._read_back(delivery)
                if delivery and delivery.effect.state == "unknown":
                    return await self.hand_to_person()
            else:
                return await self.hand_to_person() if state == "unknown" else delivery

    async def _load(self) -> Delivery | None:
        delivery = await book.load(self._run.ledger, self._id)
        if delivery:
            self._run.effects.learn(delivery.effect)
        return delivery

    async def wait_for_sender(self, delivery: Delivery) -> Delivery | None:
        """The effect as unknown, if its sender gives no news. None: read it again."""
        if not await self.stays_sent(delivery):
            return None
        stopped = self._has_stopped(delivery)
        problem = "Its sender stopped before it recorded a reply" if stopped else "No reply came"
        return await self._run.effects.move(delivery, "lose", stopped=stopped, problem=problem)

    async def stays_sent(self, delivery: Delivery) -> bool:
        """Give a sender that is still at work the rest of its time."""
        clock, left_s, pause_s = self._run.clock, self._time_left_s(delivery), _FIRST_PAUSE_S
        while left_s > 0 and await self._is_attended(delivery):
            await clock.sleep(pause_s)
            left_s, pause_s = left_s - pause_s, min(pause_s * 2, _LONGEST_POLL_S)
            if await book.load(self._run.ledger, self._id) != delivery:
                return False
        return True

    def _time_left_s(self, delivery: Delivery) -> float:
        return self._timeout_s - max(0.0, self._run.clock.now() - delivery.effect.at.timestamp())

    def _can_look(self, effect: Effect) -> bool:
        """A read-back in another place than the write's would find nothing, or something else."""
        target = self._target
        if not (target and self._call and target.reads_back):
            return False
        if effect.scope and effect.id not in self._run.effects.sent_here:
            here = msgspec.structs.replace(effect, scope=target.scope_of(self._call, self._run))
            if scope := other_scope(effect, here):
                self._problem = f"It was sent with {scope}, so it cannot be read back from here"
                return False
        return effect.state in target.read_back_in

    async def _is_attended(self, delivery: Delivery) -> bool:
        host, sender = self._run.host, delivery.sender
        assert sender
        if sender.owner == host.owner.id:
            return self._id in host.sending
        return await host.owner.is_present(sender.owner)

    def _has_stopped(self, delivery: Delivery) -> bool:
        """An expired lease is no proof: a paused process may wake and write."""
        return self._is_running(delivery) is False

    def _is_running(self, delivery: Delivery) -> bool | None:
        """Whether its function, or work that it started, still runs. None: we cannot see."""
        host, sender = self._run.host, delivery.sender
        assert sender
        if delivery.effect.stopped:
            return False
        if sender.owner == host.owner.id:
            return self._id in host.sending or host.left_running.get(self._id, bool)()
        processes = host.owner.processes
        if not processes.is_dead(sender.process):
            return None
        return processes.has_left(sender.process, delivery.effect)

    async def _read_back(self, delivery: Delivery) -> Delivery | None:
        """Look until it is found or `settle` is over. None: it changed, so read it again.

        Work that the effect started, and that still runs, gets the rest of the effect's time.
        The wait is counted on timers, from when this process learned that the sender had stopped.
        A clock that jumps, or differs between machines, cannot shorten it.
        """
        assert self._target
        effects, is_submitted = self._run.effects, delivery.effect.state == "submitted"
        is_running = self._is_running(delivery)
        provable = (stopped := is_running is False) and not delivery.unprovable
        left_s = self._target.settle if is_submitted or provable or not delivery.items else 0.0
        if is_running and not (is_submitted or delivery.items):
            left_s = max(left_s, self._time_left_s(delivery))
        pause_s = _FIRST_PAUSE_S
        while True:
            found = await self.look(delivery)
            if found is not None:
                if delivery.result:
                    return await effects.move(delivery, "find")
                return await effects.move(delivery, "find", result=found, result_from="read_back")
            if left_s <= 0:
                break
            await self._run.clock.sleep(pause_s := min(pause_s, left_s))
            left_s, pause_s = left_s - pause_s, min(pause_s * 2, _LONGEST_PAUSE_S)
            if await self._load() != delivery or self._has_stopped(delivery) != stopped:
                return None
        if is_submitted:
            problem = self._problem or "It replied, but its read-back does not find it"
            # A late reply may have closed an item for this same send. It needs one again.
            await self._run.host.desk.close_items(delivery)
            return await effects.move(delivery, "miss", problem=problem, items=())
        if provable and not self._problem:
            return await effects.move(delivery, "rule_out", by=None)
        return delivery

    async def look(self, delivery: Delivery) -> Payload | None:
        """One read-back: what it found. If it could not tell, `_problem` says why."""
        assert self._target and self._call
        run, self._problem = self._run, ""
        task = companion_task(run, delivery.effect, self._target.look(run, self._call))
        done = asyncio.Event()
        task.add_done_callback(lambda _: done.set())
        countdown = Countdown(run.clock, self._timeout_s, done.set)
        try:
            await done.wait()
            if not task.done() or task.cancelled():
                raise TimeoutError(f"no answer within {self._timeout_s:g} s")
            self.found = found = task.result()
            if found is None or found is False:
                return None
            try:
                packed = Packed(found, run.secrets)
            except Unrecordable:  # such as a database's own row: it is there all the same
                return delivery.result or Packed(None, run.secrets).payload
            replied = delivery.result and delivery.result.plain() == packed.plain
            if not packed.plain and not replied:
                raise ValueError(f"{found!r} could mean either. Return None if it is not there")
            with contextlib.suppress(Unrecordable):
                return packed.payload
            # Its caller is told which field is lost, unless it expects no such result anyway.
            is_result = self._target.output.fits(found)
            return delivery.result or (packed if is_result else Packed(None, run.secrets)).draft
        except Exception as error:
            self._problem = f"Its read-back could not tell ({describe(error, run.secrets)})"
            return None
        finally:
            countdown.pause()
            task.cancel()
            run.host.watch(task)

    async def hand_to_person(self) -> Delivery | None:
        """Put it in the inbox, in the same write that marks it, so that a late reply finds it."""
        run = self._run
        while (delivery := await self._load()) and delivery.effect.state in IN_DOUBT:
            item = self._item(delivery)
            run.effects.handed_over.add(self._id)
            if item.id in delivery.items or not delivery.effect.lowers:
                run.inbox.notify(item.id)
                break
            marked = delivery.after("lose", items=(*delivery.items, item.id))
            if await run.inbox.post(item, marked.put()):
                run.effects.note(item.step, marked.effect)
                for id in delivery.items:  # those of earlier sends
                    run.inbox.withdraw(id)
                return marked
        return delivery

    def _item(self, delivery: Delivery) -> InboxItem:
        run, effect = self._run, delivery.effect
        schema = None
        if self._target:
            with contextlib.suppress(Exception):  # a result that a person could not type anyway
                schema = self._target.output.schema()
        problems = [each for each in (delivery.problem, self._problem) if each]
        if self._is_running(delivery) and "still running" not in delivery.problem:
            problems.append("Its sender is still running, so it may yet land")
        text = ". ".join(
            [f"{effect.action} may or may not have happened", *dict.fromkeys(problems)]
        )
        return InboxItem(
            id=delivery.item_id(run.id),
            kind="unknown",
            run=run.id,
            step=run.effects.steps.get(effect.id, effect.step),
            text=f"{text}.",
            asked_at=run.clock.datetime(),
            effect=effect.id,
            action=effect.name,
            arguments=self._call.plain if self._call else None,
            schema=schema,
        )
