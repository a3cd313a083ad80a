"""Who answers the inbox: slow, sometimes hasty, never lying.

Only a warning makes them look at the destination. Looking always would hide a broken guard.
"""

import contextlib

import handoffs as hf
from handoffs.core.effects import IN_DOUBT, UNWRITTEN

_LOOK_AGAIN_S = 0.3
_WARNINGS = ("may or may not have happened", "already made", "was made")
_CHANGED = "Its evidence has changed"


class Person:
    def __init__(self, world):
        self._world = world
        self._to_repeat = {}  # by effect: the item whose resolve will be delivered again
        self._allowed = {}  # by purpose: the held call that they last let go
        self._seen = set()

    def notice(self, id):
        """Often at once, so that the answer races with the run's parking."""
        world, random = self._world, self._world.random
        if _is_hold(item := world.audit.items[id]) and id not in self._seen:
            self._seen.add(id)
            world.count("hold", "asked", item.step)
            world.reached("a held write")
        delay_s = random.uniform(0, random.choice((0.02, 0.1, 0.6)))
        self._world.scheduler.after(delay_s, lambda: self._look(id))

    def _look(self, id):
        world = self._world
        item = world.audit.items[id]
        if item.state != "open":
            return
        world.scheduler.after(_LOOK_AGAIN_S, lambda: self._look(id))
        earlier = self._to_repeat.get(item.effect, item)
        if item.kind == "unknown" and earlier.asked_at != item.asked_at:
            world.through(self._rule_out, self._to_repeat.pop(item.effect), console=True)
        elif item.kind == "unknown":
            world.through(self._resolve, item, console=True)
        elif item.kind == "question":
            world.through(self._answer, item)
        elif _is_hold(item) and self._is_in_doubt(item):
            pass  # until that is settled
        elif self._would_harm(item) or world.faults.strikes("denial", id):
            world.through(self._deny, item)
        else:
            if _is_hold(item):
                self._allowed[self._purpose_of(item)] = f"{item.run}/{item.step}"
            world.through(self._approve, item)
            if world.faults.strikes("double approval", id):
                self._soon(self._approve, item)
            if item.kind == "approval" and world.faults.strikes("approval taken back", id):
                self._soon(self._deny, item)

    def _soon(self, act, item):
        world = self._world
        world.scheduler.after(world.random.uniform(0, 0.1), lambda: world.through(act, item))

    def _purpose_of(self, it):
        """That of an inbox item or an effect."""
        return self._world.calls.get(f"{it.run}/{it.step}")

    def _is_in_doubt(self, item):
        """Whether an earlier write for the same purpose, or to the same document, is."""
        document = item.arguments.get("document")
        return any(
            self._purpose_of(it) == self._purpose_of(item) or (document and document in it.action)
            for it in self._world.audit.effects.values()
            if it.state in IN_DOUBT
        )

    def _would_harm(self, item):
        world, purpose = self._world, self._purpose_of(item)
        if item.kind == "diverged":
            return world.random.random() < 0.5 or self._may_come_again(item.run)
        if "document" in item.arguments:
            return _CHANGED in item.text
        if not _is_hold(item):
            return False
        allowed = self._allowed.get(purpose)
        is_on_its_way = allowed not in (None, f"{item.run}/{item.step}", *world.audit.ends)
        return is_on_its_way or world.destination.standing[purpose] > 0

    def _may_come_again(self, run):
        """Whether the code may ask in other words, or at another place, for what it has written."""
        return self._world.program.has_loops or any(
            effect.run == run and effect.state not in UNWRITTEN and 'wording="v' in effect.action
            for effect in self._world.audit.effects.values()
        )

    async def _approve(self, runtime, item):
        self._world.invariants.approving(item)
        await runtime.approve(item.id, by="person")
        self._acknowledged("approved", item)

    async def _deny(self, runtime, item):
        await runtime.deny(item.id, by="person")
        self._acknowledged("denied", item)

    async def _answer(self, runtime, item):
        await runtime.answer(item.id, f"answer to {item.text}", by="person")
        self._acknowledged("answered", item)

    async def _resolve(self, runtime, item):
        world, id = self._world, item.effect
        applied = id in world.destination.landed
        if applied or not world.may_still_land(id):
            if not applied and world.faults.strikes("resolved twice", id):
                self._to_repeat[id] = item
                world.destination.unanswered.add(id)
            await runtime.resolve(item.id, applied, value="seen" if applied else None, by="person")
            world.count("person", "resolved as applied" if applied else "ruled out", id)

    async def _rule_out(self, runtime, item):
        """The same command again, now that the effect has been sent once more."""
        await runtime.resolve(item.id, False, by="person")

    def _acknowledged(self, decision, item):
        self._world.count(
            "person", f"{decision} {'hold' if _is_hold(item) else item.kind}", item.id
        )
        self._world.invariants.decided(item, decision)

    async def cancel(self, runtime, run):
        with contextlib.suppress(hf.UsageError):  # it may not have been started yet
            await runtime.cancel(run, by="person")


def _is_hold(item):
    return item.kind == "approval" and any(warning in item.text for warning in _WARNINGS)
