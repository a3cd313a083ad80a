"""Getting a person's yes for one send of one effect, with its exact arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgspec

from handoffs.core.effects import APPLIED, Effect
from handoffs.core.inbox import InboxItem, denial
from handoffs.core.outcomes import Stop
from handoffs.core.payloads import digest, encode
from handoffs.runtime.effects import repeats
from handoffs.runtime.effects.book import Delivery
from handoffs.runtime.effects.identity import is_same_call, other_scope
from handoffs.runtime.effects.recheck import Change, Recheck
from handoffs.runtime.replay import let_tasks_settle
from handoffs.runtime.steps import Step

if TYPE_CHECKING:
    from handoffs.runtime.effects.declaring import EffectTarget


class Approving:
    """`given` are the approvals in hand, which the write that sends the effect uses up."""

    is_the_same_as: str | None = None  # the earlier effect that a person has said it is

    def __init__(
        self,
        step: Step,
        target: EffectTarget[Any],
        recheck: Recheck,
        proposed: Callable[[], Effect],
    ) -> None:
        self._step, self._target, self._recheck, self._proposed = step, target, recheck, proposed
        self.given: list[InboxItem] = []
        self.waived: tuple[str, ...] = ()

    async def first(self, delivery: Delivery) -> bool:
        """Ask, if the effect or an earlier write needs it. False: things changed, so look again."""
        step, target, effect = self._step, self._target, delivery.effect
        if refusal := step.run.history.denials.get(step.id):
            raise _denied(refusal, effect.action)
        self._asked = self._proposed()
        held = self._holds()
        if held and any(each.due for each in step.lineage()):
            await let_tasks_settle()  # a sibling may be about to get to the write that is due
            held = self._holds()
        while any(id in step.run.effects.committing for id in held):
            await step.run.commit([])  # so that nobody is asked about a send that is then lost
            held = self._holds()
        self.given, self.waived, self._resent = [], tuple(held), self._resent_among(held)
        if not held and not await target.needs_approval(step.call):
            step.withdraw_items()
            return True
        text = " ".join([f"Allow {effect.action}?", *dict.fromkeys(held.values())])
        if delivery.sends:
            text += " An earlier try was not applied."
        self._tag = digest(encode([effect.id, delivery.sends, self.waived, *self._resent]))
        last = step.scope_shown or (step.log and step.log.effect)
        if last and (scope := other_scope(last, self._asked)):
            text += f" It was last asked for with {scope}, and no answer to that counts."
            for tag in (self._tag, f"{self._tag} again"):
                if item := step.run.inbox.standing(step, "approval", tag):
                    step.run.inbox.withdraw(item.id)
        step.scope_shown = self._asked
        same = self._likeliest(held)
        return await self._ask(delivery, text, self._tag, interruptible=bool(held), repeats=same)

    def _likeliest(self, held: Iterable[str]) -> str | None:
        """The applied write for which a person may say that this one is only a repeat."""
        now = self._step.run.effects.now
        like = [now[id] for id in held if now[id].name == self._asked.name]
        like = [it for it in like if is_same_call(it, self._asked)][:1] or like
        return like[0].id if len(like) == 1 and like[0].state in APPLIED else None

    def _holds(self) -> dict[str, str]:
        held, now = repeats.holds(self._step, self._asked), self._step.run.effects.now
        for id in self._recheck.contention.in_doubt():
            doubt = f"{now[id].action} may or may not have happened"
            held.setdefault(id, f"{doubt}, and one of the two could undo the other.")
        return held

    def has_new_holds(self) -> bool:
        """Another branch may have written since `first`."""
        held = self._holds()
        return not {*held, *self._resent_among(held)} <= {*self.waived, *self._resent}

    def _resent_among(self, held: Iterable[str]) -> list[tuple[str, int]]:
        """A yes that was given after one send of an earlier write does not cover its next."""
        now = self._step.run.effects.now
        return [(id, now[id].sends) for id in held if now[id].sends > 1]

    @property
    def has_seen_changes(self) -> bool:
        """Whether the approver was already asked once more, which is the last time."""
        if not self.given:
            return False
        step = self._step
        return step.run.inbox.standing(step, "approval", f"{self._tag} again") is not None

    async def once_more(self, delivery: Delivery, changes: list[Change]) -> bool:
        said = " ".join(map(str, changes[:5]))
        if not self.given:
            message = f"{delivery.effect.action} was not sent, since its evidence has changed. "
            raise Stop(
                "stale", "evidence_changed", f"{message}{said} Read again, and decide again."
            )
        text = (
            f"Still allow {delivery.effect.action}? Its evidence has changed since you were asked. "
            f"{said} A yes sends it, even if the readings move again."
        )
        new = tuple(change.new for change in changes if change.new)
        old = tuple(change.old for change in changes)
        return await self._ask(delivery, text, f"{self._tag} again", evidence=new, before=old)

    async def _ask(self, delivery: Delivery, text: str, tag: str, **details: Any) -> bool:
        step, effect = self._step, delivery.effect
        if "evidence" not in details:
            details["evidence"] = await self._recheck.facts_to_show()
        step.announce()
        step.run.effects.note(step.id, msgspec.structs.replace(effect, scope=self._asked.scope))
        details |= {"effect": effect.id, "action": effect.name, "arguments": step.call.plain}
        item = await step.run.inbox.request(step, "approval", text, tag, **details)
        if item.state == "denied":
            raise _denied(item, effect.action)
        if item.state == "resolved":
            self.is_the_same_as = item.repeats
        self.given.append(item)
        return item.state == "approved"

    def still_holds(self) -> bool:
        """Whether the latest approval is unexpired, not taken back, and for this scope."""
        if not self.given:
            return True
        run = self._step.run
        if any(run.history.items[item.id].state != "approved" for item in self.given):
            return False
        if other_scope(self._asked, self._proposed()):
            return False
        decided_at = self.given[-1].decided_at
        assert decided_at
        if (run.clock.datetime() - decided_at).total_seconds() <= self._target.approval_ttl:
            return True
        for item in self.given:
            run.inbox.withdraw(item.id)
        return False


def _denied(item: InboxItem, action: str) -> Stop:
    return Stop("rejected", "denied", denial(item, action))
