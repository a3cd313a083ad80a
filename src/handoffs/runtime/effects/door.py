"""The one way by which a write leaves: approval, slot, recheck, `sent`, and only then the call."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.effects import APPLIED, UNWRITTEN, Effect, Event
from handoffs.core.errors import Unrecordable
from handoffs.core.fingerprints import differing
from handoffs.core.inbox import action_of
from handoffs.core.outcomes import Cause, Stop
from handoffs.core.packing import Packed
from handoffs.core.payloads import digest
from handoffs.runtime.effects import book, identity, repeats, retracing
from handoffs.runtime.effects.approving import Approving
from handoffs.runtime.effects.book import Delivery, Sender
from handoffs.runtime.effects.divergence import confirm_deps, wait_for_replay
from handoffs.runtime.effects.recheck import Recheck
from handoffs.runtime.effects.sending import Sending
from handoffs.runtime.effects.settling import Settling
from handoffs.runtime.results import Verdict, accept
from handoffs.runtime.steps import Closed, Step
from handoffs.runtime.targets import Call

if TYPE_CHECKING:
    from handoffs.runtime.effects.declaring import EffectTarget

MAX_SENDS = 3  # by itself; a person, or a caller that tries again, may always send once more
_RESEND_PAUSE_S = 0.05
_LONGEST_RESEND_PAUSE_S = 30.0


def proposal(step: Step, target: EffectTarget[Any], call: Call, key: str | None = None) -> Effect:
    """The write that a call asks for, unless it is an earlier one."""
    run = step.run
    return Effect(
        id=digest(run.ledger.store.key + f"{run.id} {step.id}".encode(), 12),
        name=target.name,
        action=action_of(target.name, call.plain),
        state="proposed",
        run=run.id,
        step=step.id,
        at=run.clock.datetime(),
        call=call.digest,
        arguments=identity.arguments_digest(target.comparable(call), run.secrets),
        scope=target.scope_of(call, run),
        key=key and run.secrets.withhold(key),
        contained=target.contained,
    )


class Door:
    """One step's way to its effect, whether that is a new one or one that it repeats."""

    def __init__(self, step: Step, target: EffectTarget[Any], keys: list[str]) -> None:
        self._step, self._target, self._run = step, target, step.run
        self._own = proposal(step, target, step.call, keys[0] if keys else None)
        self._keys, self._key_version = keys, 0
        self._key = identity.key_cell(target.name, keys[0]) if keys else None
        self._sendings: list[Sending] = []
        recorded = step.log and step.log.effect
        self._id = (
            recorded.id
            if recorded
            else (not keys and repeats.same_write(step, self._own)) or self._own.id
        )
        self._is_new = not recorded and self._id == self._own.id
        self._stand_for(step.run.effects.now.get(self._id, self._own))
        self._recheck = Recheck(step, target)

    async def wait_for_twin(self) -> None:
        if self._id != self._own.id and (twin := repeats.twin_of(self._step, self._id)):
            ended = asyncio.Event()  # or else a person would be asked twice for one write
            twin.result.add_done_callback(lambda _: ended.set())
            await self._run.inbox.wait(self._step, ended)

    async def go(self) -> Verdict:
        delivery: Delivery | None = None
        while True:
            delivery = delivery or await self._load()
            state = delivery.effect.state
            if state in UNWRITTEN:
                delivery = await self._send_anew(delivery)
            elif state == "sent":
                delivery = await self._settling().wait_for_sender(delivery)
            elif state == "unknown" and self._may_resend(delivery):
                delivery = await self._resend(delivery)
            elif (delivery := await self._settling().settle(delivery)) is None:
                continue
            elif delivery.effect.state == "not_applied":
                if delivery.sends >= MAX_SENDS:
                    raise self._not_applied(delivery)
                delivery = None
            else:
                return await self._verdict(delivery)

    def _settling(self) -> Settling:
        return Settling(self._run, self._id, self._target, self._step.call)

    async def _load(self) -> Delivery:
        """The effect that this call stands for now. For a free key, that is its own."""
        ledger = self._run.ledger
        is_new, self._is_new = self._is_new, False
        delivery = None if is_new else await book.load(ledger, self._id)
        if self._key and (delivery is None or delivery.effect.state in UNWRITTEN):
            delivery = await self._holder_of_key() or delivery
        elif not self._key:
            delivery = await self._past_undone(delivery)
        delivery = delivery or Delivery(msgspec.structs.replace(self._own, id=self._id))
        self._stand_for(delivery.effect)
        return delivery

    async def _holder_of_key(self) -> Delivery | None:
        """The effect that has this key, if it is this call. Raises `Stop` if it is another."""
        own, run, target = self._own, self._run, self._target
        holder, self._key_version = await book.holder_among(run.ledger, own.name, self._keys)
        assert self._key
        first = run.effects.key_users.setdefault(self._key, target.original)
        if holder is None or await target.is_undone(self._step, holder):
            return None
        if not identity.has_same_arguments(holder.effect, own):
            difference = f"for {holder.effect.action}. Use the same arguments, or another key"
        elif scope := identity.other_scope(holder.effect, own):
            if holder.effect.state == "sent" and await self._has_moved(holder):
                return await self._holder_of_key()  # what it writes to is known only at its end
            difference = f"with {scope}. If both writes are meant, put that in the key"
        elif first is not target.original and not target.is_local:
            difference = "with another effect of this name. Give each its own `name=`"
        else:
            return holder
        if holder.effect.state in UNWRITTEN:
            return None
        message = f"{own.action} was not sent: run {holder.effect.run} used the key {own.key}"
        raise Stop("rejected", "conflict", f"{message} {difference}.")

    async def _has_moved(self, sent: Delivery) -> bool:
        settling = Settling(self._run, sent.effect.id, self._target, self._step.call)
        return not await settling.stays_sent(sent)

    async def _past_undone(self, delivery: Delivery | None) -> Delivery | None:
        """An earlier write that was undone is not this call. One made since then may be."""
        step, undone = self._step, set()
        while delivery and self._id != self._own.id and delivery.effect.step != step.id:
            if not await self._target.is_undone(step, delivery):
                break
            undone.add(self._id)
            step.stand_for(self._id)
            retracing.note_undone(step, self._id)
            later = repeats.same_write(step, self._own)
            self._id = later if later and later not in undone else self._own.id
            delivery = await book.load(self._run.ledger, self._id)
        return delivery

    def _stand_for(self, effect: Effect) -> None:
        step, effects = self._step, self._run.effects
        self._id = effect.id
        is_ours = effect.state in UNWRITTEN or (effect.run, effect.step) == (self._run.id, step.id)
        step.effect = msgspec.structs.replace(effect, reused=not is_ours)
        effects.learn(effect)
        step.stand_for(effect.id)
        effects.steps[effect.id] = step.id
        effects.calls[effect.id] = self._target, step.call
        if not is_ours:
            step.announce()
            effects.note(step.id, effect)

    def _not_applied(self, delivery: Delivery) -> Stop:
        message = f"{self._own.action} was not applied. {delivery.problem}. Nothing was written."
        turned_down = bool(self._sendings) and self._sendings[-1].turned_down
        code = "not_applied" if turned_down else "undelivered"
        then = "Correct the call, or give it up." if turned_down else "It is safe to try again."
        return Stop("failed", code, f"{message} {then}", self._retry_after)

    @property
    def _retry_after(self) -> float | None:
        return self._sendings[-1].retry_after if self._sendings else None

    def _now_proposed(self) -> Effect:
        """This call as it would go out now. Other code may have changed its live arguments."""
        scope = self._target.scope_of(self._step.call, self._run)
        self._own = msgspec.structs.replace(self._own, scope=scope)
        return msgspec.structs.replace(self._own, id=self._id)

    async def _send_anew(self, delivery: Delivery) -> Delivery | None:
        """Take it through the door. None: something changed on the way, so look again."""
        step = self._step
        # Whoever ruled out the last send may have died before closing its item. A new send
        # forgets that item, which would then stay in the inbox for good.
        await self._run.host.desk.close_items(delivery)
        await wait_for_replay(step, self._own.action)
        await confirm_deps(step, self._own.action)
        await self._recheck.narrow_contention()
        await self._recheck.contention.settle_rivals()
        approving = Approving(step, self._target, self._recheck, self._now_proposed)
        if not await approving.first(delivery):
            self._id = approving.is_the_same_as or self._id
            return None
        if not approving.has_seen_changes and not approving.still_holds():
            return None
        async with self._slot():
            if not set(self._recheck.contention.in_doubt()) <= set(approving.waived):
                return None  # before the recheck, whose reading could not tell
            changes = await self._recheck.changes()
            if not changes and not approving.has_seen_changes:
                return await self._send_approved(delivery, approving)
        if not await approving.once_more(delivery, changes):
            return None
        async with self._slot():
            return await self._send_approved(delivery, approving)

    @contextlib.asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        """A slot of the gate. A `Sending` takes it over, until the write has really ended."""
        step = self._step
        await self._recheck.narrow_contention()
        async with self._recheck.contention.turn():
            step.ticket = self._target.ticket(self._run, step.call, step)
            await step.ticket.take()
            try:
                yield
            finally:
                if step.ticket:
                    step.ticket.end()

    async def _send_approved(self, delivery: Delivery, approving: Approving) -> Delivery | None:
        if not approving.still_holds():
            return None
        if approving.given:
            self._check_arguments()
        self._recheck.require_current_state()
        version, sends = delivery.effect.version, delivery.sends
        effect = msgspec.structs.replace(self._own, id=self._id, version=version, sends=sends)
        effect = effect.after("approve") if approving.given else effect
        by = approving.given[-1].by if approving.given else None
        return await self._send(Delivery(effect), "send", approving, by=by, waives=approving.waived)

    def _check_arguments(self) -> None:
        """The function gets live objects, which other code may have changed during the wait."""
        call, secrets = self._step.call, self._run.secrets
        now = Call(self._target.name, call.inputs, secrets)
        if not call.is_lossy:
            now.require_readable(self._target.name)
        if now.plain != Packed(call.plain, secrets).plain or differing(call.unshown, now.unshown):
            message = f"{self._own.action} was not sent: its arguments were changed in place after "
            raise Stop(
                "failed", "wrong_use", f"{message}they were shown for approval. Pass a copy."
            )

    def _may_resend(self, delivery: Delivery) -> bool:
        pause_s = self._retry_after or 0
        unanswered = delivery.result is None and pause_s <= _LONGEST_RESEND_PAUSE_S
        if not (self._target.idempotent and unanswered and len(self._sendings) < MAX_SENDS):
            return False
        return not identity.other_scope(delivery.effect, self._own)

    async def _resend(self, delivery: Delivery) -> Delivery | None:
        await self._run.clock.sleep(self._retry_after or _RESEND_PAUSE_S * len(self._sendings))
        async with self._slot():
            sender = {"run": self._run.id, "step": self._step.id, "at": self._run.clock.datetime()}
            return await self._send(delivery, "resend", None, unprovable=True, **sender)

    async def _send(
        self, delivery: Delivery, event: Event, approving: Approving | None, **changes: Any
    ) -> Delivery | None:
        step, run = self._step, self._run
        if step.ticket and step.ticket.paused_s > 0:  # it came during the recheck
            return None
        owner = run.host.owner
        changes = {"at": run.clock.datetime(), "stopped": False} | changes
        sender = Sender(owner.id, owner.processes.this(), run.fence)
        sent = delivery.after(event, sends=delivery.sends + 1, sender=sender, **changes)
        used = [run.inbox.change(item.id, "used") for item in approving.given] if approving else []
        puts = [put for _, put in used]
        if self._key and event == "send":
            puts.append(book.claim(self._key, sent.effect, self._key_version))
        step.effect = msgspec.structs.replace(sent.effect, reused=False)
        is_held = approving.has_new_holds if approving else bool
        sending = Sending(step, self._target, sent, [record for record, _ in used], puts, is_held)
        await sending.over.wait()
        if not sending.passed:
            await run.take_in_news()
            if step.closed:  # by that news, in this very task, which nothing else would cancel
                raise Closed(f"{self._target.name} has ended.")
            return None
        if sending.held_back:
            return None
        self._sendings.append(sending)
        if sending.recorded and sending.recorded.effect.state == "not_applied":
            raise self._not_applied(sending.recorded)
        if sending.timed_out and not sending.recorded:
            return await run.effects.move(sent, "lose", problem=sending.timeout_problem)
        return sending.recorded

    async def _verdict(self, delivery: Delivery) -> Verdict:
        step, target, effect = self._step, self._target, delivery.effect
        if effect.state not in (*APPLIED, "compensated"):
            doubt = self._run.effects.doubt(effect)
            message = f"{delivery.problem or 'No reply came'}. {doubt.reason.message}"
            reason = msgspec.structs.replace(doubt.reason, message=message)
            return Verdict(causes=[Cause("unknown", reason)])
        await target.applied(step, effect)
        step.causes += tuple(await self._recheck.after_the_write())
        value = await self._result(delivery)
        if delivery.result_from == "reply":
            return await target.review(step, value)
        # A read-back or a person vouches for the write, whatever they give as its result.
        for given in (value, None):
            try:
                accept(step, given, Verdict())
                return await target.review(step, given)
            except (ValueError, Unrecordable):
                continue
        return Verdict(value, delivery.result)

    async def _result(self, delivery: Delivery) -> Any:
        try:
            if delivery.result is None:
                raise Unrecordable(delivery.problem)
            if delivery.result.withheld:
                for sending in self._sendings:
                    if sending.recorded and sending.recorded.result == delivery.result:
                        return sending.reply
                if self._target.reads_back and await (settling := self._settling()).look(delivery):
                    return settling.found
            return self._target.output.reader.read(delivery.result)
        except Unrecordable as error:
            message = f"{self._own.action} was applied, but its result is lost: {error}"
            raise Stop("failed", "result_lost", f"{message} Do not repeat it.") from None
