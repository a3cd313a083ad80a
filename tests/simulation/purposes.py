"""What the code means by each write, which neither its arguments nor the runtime can tell.

A purpose may land once. Code that saw a call succeed and makes it again has a new purpose. If the
result was dropped, or its handoff did not complete, the next call has the same one.
"""

import contextvars
import copy
import itertools

_HANDOFF = "handoff "


def is_write(purpose):
    return not purpose.startswith(_HANDOFF)


class Caller:
    """One line of execution in a job: a task, a thread, or the job's own code."""

    def __init__(self, job):
        self.job = job
        self.world = None
        self.path = ""  # the handoffs and items that it is working on
        self.seen = set()  # the purposes that it has seen succeed
        self.loops = ()  # for each retry loop that it is in: how many tries came before
        self.is_strict = job.strict  # it raises at the first step that does not complete

    def but(self, **changes):
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed

    def fork(self):
        """For another task or thread. What that sees counts here only once it is taken."""
        return self.but(seen=set(self.seen))

    def take(self, purposes):
        for purpose in filter(is_write, sorted(set(purposes) - self.seen)):
            self.world.invariants.succeeded(purpose)
        self.seen.update(purposes)

    def purpose_of(self, write, account):
        if write.kind.keyed and write.varies != "fresh":
            return f"{write.intent}{account}"
        return self._next(f"{self.path}{write.intent}{account}")

    def enter(self, job, item, step):
        """For a handoff that it makes."""
        inner, purpose = Caller(job), self._next(f"{_HANDOFF}{self.path}{job.id}{item}")
        # A resume may take a result that was first dropped. What has been sent keeps its purpose.
        if self.world.program.has_own_timers and self.world.audit.has_sent_below(step):
            purpose = self.world.calls[step]
        self.world.calls[step] = purpose
        inner.world, inner.seen, inner.loops = self.world, {purpose}, self.loops
        inner.path = f"{purpose.removeprefix(_HANDOFF)}/"
        return inner

    def _next(self, stem):
        purposes = (f"{stem}#{number}" for number in itertools.count())
        return next(it for it in purposes if it not in self.seen or self.job.is_model)


class Scope:
    """A call or an attempt as the user's code sees it. `tries` counts those before it."""

    def __init__(self, parent, caller=None, purpose=None, tries=0):
        self.parent, self.caller, self.purpose = parent, caller and caller.fork(), purpose
        self.ended, self.attempts = False, {}
        self.tries = (*parent.tries, tries) if parent else ()

    @property
    def is_open(self):
        return not self.ended and (self.parent is None or self.parent.is_open)


SCOPE = contextvars.ContextVar("scope", default=None)
