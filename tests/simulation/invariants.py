"""What must hold, judged from the destination's truth, the flow's intent and the person's word."""

from collections import Counter, defaultdict

from handoffs.core.effects import APPLIED, IN_DOUBT
from handoffs.ledger.records import ROOT
from tests.simulation.purposes import is_write

_UNFINISHED = ("running", "ready", "input_required")


class Invariants:
    def __init__(self, world):
        self._world = world
        self._entries = Counter()  # by process and effect
        self._approvals = defaultdict(set)  # by effect and arguments
        self._approved_entries = Counter()
        self._taken_back = set()
        self._outcomes = {}

    def _require(self, holds, invariant, detail):
        if not holds:
            self._world.violated(invariant, detail)

    # At the destination

    def entered(self, process, id, kind, arguments, scope):
        """An effect's function has been entered."""
        self._world.note(process, "enters", id, arguments)
        self._entries[process, id] += 1
        recorded = self._entries[process, id] <= self._world.audit.sends[process, id]
        self._require(recorded, "recorded", f"{id} was entered with no `sent` on disk")
        self._require(scope.is_open, "attempt open", f"{id} was entered after its attempt ended")
        call = (id, *arguments)
        # One approval covers the repeats that the destination drops.
        if kind.approval and not (kind.idempotent and self._approved_entries[call]):
            self._approved_entries[call] += 1
            self._check_approvals(call)

    def landing(self, request):
        world, id, purpose = self._world, request.effect_id, request.purpose
        standing = world.destination.standing[purpose] + request.change
        once = id not in world.destination.landed and (standing in (0, 1) or request.document)
        self._require(once, "at most once", f"with {id}, {purpose} stands {standing} times")
        ruled_out = id in world.audit.effects and world.audit.effects[id].state == "not_applied"
        self._require(not ruled_out, "truthful", f"{id} landed after it was called not_applied")

    def replacing(self, request, before, after):
        """Each write of a document adds an entry to what it read."""
        kept = set(before) <= set(after)
        self._require(kept, "no lost update", f"{request.effect_id} turned {before} into {after}")

    # In the ledger

    def moved(self, effect):
        audit, landed = self._world.audit, effect.id in self._world.destination.landed
        if effect.state == "sent":
            ended = any(step in audit.ends for step in audit.lineage(f"{effect.run}/{effect.step}"))
            is_open = not ended and effect.run not in audit.canceled
            self._require(is_open, "attempt open", f"{effect.id} was sent after an end or a cancel")
        elif effect.state not in IN_DOUBT:
            true = landed == (effect.state in (*APPLIED, "compensated"))
            self._require(true, "truthful", f"{effect.id} was wrongly called {effect.state}")

    def ending(self, step, end):
        self._require(step not in self._world.audit.ends, "durable", f"{step} ended twice")
        # No code in `flows` raises anything that the runtime would call a crash or a wrong use.
        message = end.reason.message
        is_bug = end.reason.code in ("crashed", "wrong_use") and "LedgerError" not in message
        self._require(not is_bug, "no internal error", f"{message} {end.reason.trace}")

    def asked(self, item):
        """A run may diverge only if its code changed, or races a timer that is not recorded."""
        if item.kind == "diverged" and not item.cause and not self._world.program.has_own_timers:
            changed = any(process.release for process in self._world.processes)
            self._require(changed, "replays", f"{item.run} diverged under the same code")

    def state_written(self, before, after, version):
        """Each write adds one entry of its own to the list that it read."""
        kept = after[:-1] == before and len(after) == version
        self._require(kept, "no lost update", f"version {version} turned {before} into {after}")
        self._require(len(set(after)) == len(after), "same state", f"{after} has a write twice")

    # In the flow

    def read_after_write(self, run, entry, version, entries):
        self._require(entry in entries, "read your writes", f"{entry} is not in {entries}")
        on_disk = self._world.audit.entries[run][:version]
        same = entries[:version] == on_disk and on_disk[-1:] == [entry]
        self._require(same, "same state", f"{entries} was read, and {on_disk} is on disk")

    def saw(self, outcome):
        """A caller has been given an outcome."""
        audit, id = self._world.audit, outcome.id
        on_disk = (id, outcome.status) in audit.ever_ended
        self._require(on_disk, "durable", f"{id} was seen {outcome.status}, which is not on disk")
        seen = outcome.status, getattr(outcome, "value", None)
        same = self._outcomes.setdefault(id, seen) == seen or id in audit.reopened
        self._require(same, "durable", f"{id} was {self._outcomes[id]}, and is now {seen}")

    def succeeded(self, purpose):
        """The code has been told that a write was made."""
        landed = purpose in self._world.destination.landed.values()
        self._require(landed, "no lost write", f"{purpose} was seen to succeed, and never landed")

    def updated(self, name, entry):
        entries = self._world.documents.entries[name]
        self._require(entry in entries, "no lost write", f"{entry} is not in {name}: {entries}")

    def answered(self, question, answer):
        self._require(answer == f"answer to {question}", "durable", f"{question} got {answer}")

    # At the desk

    def approving(self, item):
        if item.kind == "approval":
            self._approvals[_call_of(item)].add(item.id)

    def decided(self, item, decision):
        """A decision has been acknowledged."""
        on_disk = (item.id, decision) in self._world.audit.decisions
        self._require(on_disk, "durable", f"{item.id} was {decision}, which is not on disk")
        if decision == "denied" and item.kind == "approval":
            self._taken_back.add(item.id)
            self._check_approvals(_call_of(item))

    def _check_approvals(self, call):
        given, used = len(self._approvals[call] - self._taken_back), self._approved_entries[call]
        self._require(used <= given, "approved", f"{call}: {used} sends on {given} approvals")

    # At the end

    def all_over(self):
        """The result of a completed run lists the writes that its code saw succeed."""
        world = self._world
        for job in world.program.runs:
            end = world.audit.ends.get(f"{job.id}/{ROOT}")
            if end and end.status == "completed" and not world.program.undoes:
                for purpose in filter(is_write, end.value.plain()):
                    stands = world.destination.standing[purpose]
                    self._require(stands, "no lost write", f"{job.id} completed without {purpose}")

    def unfinished(self):
        """Everything that keeps the seed from being over."""
        audit = self._world.audit
        for job in self._world.program.runs:
            status = audit.rows[job.id].status if job.id in audit.rows else "not started"
            # A strict flow may itself pass on an `unknown` that a step has ended with for good.
            if status in (*_UNFINISHED, "not started") or (status == "unknown" and not job.strict):
                yield f"{job.id} is {status}"
        yield from (f"{id} is open" for id, item in audit.items.items() if item.state == "open")
        yield from self._world.crowd.unreturned()
        for id, effect in audit.effects.items():
            if effect.state in IN_DOUBT:
                yield f"{id} is {effect.state}"


def _call_of(item):
    return item.effect, item.arguments.get("intent"), item.arguments.get("wording")
