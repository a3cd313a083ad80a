"""What the store has really committed, whatever any process believes."""

from collections import Counter, defaultdict

import msgspec

from handoffs.core.inbox import InboxItem
from handoffs.core.versions import Versions
from handoffs.ledger import records
from handoffs.runtime import inbox, owners
from handoffs.runtime.effects import book
from handoffs.runtime.gates import lines

_decode_item = msgspec.json.Decoder(InboxItem).decode
_decode_delivery = msgspec.json.Decoder(book.Delivery).decode


class Audit:
    """Steps are named as outcomes name them: RUN/STEP."""

    def __init__(self, world):
        self._world = world
        self.rows, self.items, self.effects = {}, {}, {}
        self.parents = {}
        self.ends = {}  # those that stand
        self.ever_ended = set()  # step and status
        self.reopened = set()
        self.decisions = set()  # item and state
        self.canceled = set()
        self.sends = Counter()  # by process and effect
        self._states = defaultdict(Versions)  # by run
        self.entries = defaultdict(list)  # by run: what its shared state holds

    def committed(self, process, write):
        if row := write.row:
            self.rows[row.id] = row
            self._world.note(process, "run", row.id, "is", row.status, "with", row.owner)
        for run, kind, body in write.records:
            if kind != "moved":
                self._record(process, run, write.fence, records.decode_record(body))
        for put in write.puts:
            self._put(process, put.cell)

    def _record(self, process, run, fence, record):
        world = self._world
        if start := getattr(record, "start", None):
            self.parents[f"{run}/{record.step}"] = start.parent and f"{run}/{start.parent}"
            world.note(process, "began", run, record.step, start.name, "under", start.parent)
            world.provider.recorded(f"{run}/{record.step}", fence)
        match record:
            case records.Ended(step=step):
                step = f"{run}/{step}"
                world.note(process, "ended", step, record.status, record.reason.message)
                world.invariants.ending(step, record)
                if record.reason.code in ("over_budget", "stale_version"):
                    world.count("flow", record.reason.code, step)
                self.ever_ended.add((step, record.status))
                if not record.abandoned:  # then its caller saw nothing, and a resume may go on
                    self.ends[step] = record
            case records.Reopened(steps=steps):
                world.count("flow", "run reopened", run, steps)
                for step in steps:
                    self.ends.pop(f"{run}/{step}", None)
                    self.reopened.add(f"{run}/{step}")
            case records.Decided():
                self.decisions.add((record.item, record.state))
            case records.Cancel():
                world.note(process, "canceled", run)
                self.canceled.add(run)
            case records.Wrote():
                state = self._states[run]
                state.add(record.value.plain(), record.bases)
                entries = list(state.plain()["entries"])
                world.count("flow", "state written", run, entries)
                world.invariants.state_written(self.entries[run], entries, state.latest)
                self.entries[run] = entries
            case records.Late():
                world.count("flow", "late reply recorded", run, record.step)

    def _put(self, process, cell):
        world = self._world
        if cell.space == book.EFFECTS:
            effect, before = _decode_delivery(cell.body).effect, self.effects.get(cell.key)
            self.effects[effect.id] = effect
            move = f"{before.state if before else 'proposed'} -> {effect.state}"
            world.count("effect", move, process, effect.id, effect.action)
            self.sends[process, effect.id] += effect.state == "sent"
            world.invariants.moved(effect)
        elif cell.space == owners.SPACE:
            world.crowd.lease_written(cell)
        elif cell.space == lines.SPACE:
            world.crowd.gate_written(process, cell)
        elif cell.space == inbox.SPACE:
            self.items[cell.key] = item = _decode_item(cell.body)
            world.note(process, item.kind, item.id, "is", item.state, item.text)
            if item.state == "open":
                world.invariants.asked(item)
                world.person.notice(item.id)

    def has_sent_below(self, step):
        return any(step in self.lineage(f"{it.run}/{it.step}") for it in self.effects.values())

    def lineage(self, step):
        while step:
            yield step
            step = self.parents.get(step)
