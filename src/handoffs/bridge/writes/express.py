"""The short way for a write that needs no approval, key, gate or read-back.

It stores what a run of one effect would store, in two commits. Whatever does not end in a reply or
a refusal is left as that run, for the runtime to settle as it does after a crash.
"""

from __future__ import annotations

from typing import Any

from msgspec.structs import replace

from handoffs.core.effects import Effect, Event
from handoffs.core.inbox import action_of
from handoffs.core.outcomes import Reason
from handoffs.core.secrets import Secrets
from handoffs.ledger.ledger import add_record
from handoffs.ledger.records import ID_VERSION, ROOT, Ended, Moved, Opened, Start
from handoffs.ledger.store import Put, RunRow, Write
from handoffs.runtime.effects import book, identity
from handoffs.runtime.effects.book import Delivery, Sender
from handoffs.runtime.host import Host
from handoffs.runtime.targets import Call


class Express:
    def __init__(
        self, host: Host, run: str, effect_id: str, name: str, call: Call, within_s: float = 0.0
    ) -> None:
        self._within_s = within_s
        self._host, owner, now = host, host.owner, host.clock.now()
        self._start = Start("", "effect", name, now, 0, call.payload, id_version=ID_VERSION)
        self._row = RunRow(run, name, "running", 1, 1, owner.id, now, now)
        effect = Effect(
            id=effect_id,
            name=name,
            action=action_of(name, call.plain),
            state="sent",
            run=run,
            step=ROOT,
            at=host.clock.datetime(),
            call=call.digest,
            arguments=identity.arguments_digest(call.plain, Secrets(host.ledger.store.key)),
            version=1,
            sends=1,
        )
        self.sent = Delivery(effect, Sender(owner.id, owner.processes.this(), 1))

    async def open(self, claim: Put) -> bool:
        """Record it as sent. False if the claim is taken."""
        write = Write(self._row.id, row=self._row, puts=[claim, self.sent.put()])
        add_record(write, Opened(ROOT, self._start))
        add_record(write, Moved(ROOT, self.sent.effect))
        await self._host.owner.hold()
        return await self._host.ledger.commit(write, self._within_s) == "ok"

    async def close(self, event: Event, **changes: Any) -> bool:
        """Record how it ended. False if the run has more to do."""
        ledger, now = self._host.ledger, self._host.clock.now()
        if event != "lose":
            moved = self.sent.after(event, stopped=True, **changes)
            effect = moved.effect
            end = Ended(
                ROOT, now, 1, value=moved.result, effects=((effect.id, effect.state, False),)
            )
            if event == "refuse":
                end.status = "failed"
                end.reason = Reason(
                    "not_applied", f"{effect.action} was not applied. {moved.problem}"
                )
            note = "" if event == "reply" else "It was not applied."
            row = replace(
                self._row, status=end.status, version=2, fence=2, owner=None, updated=now, note=note
            )
            write = Write(row.id, version=1, row=row, puts=[moved.put()])
            add_record(write, Moved(ROOT, effect))
            add_record(write, end)
            if await ledger.commit(write, self._within_s) == "ok":
                return True
        await book.report(ledger, self.sent, event, changes)
        return False
