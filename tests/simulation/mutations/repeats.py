"""The guards between writes: which are reused, which are held, and which must take turns."""

import contextlib

from handoffs.core.effects import APPLIED, IN_DOUBT
from handoffs.runtime import forking
from handoffs.runtime.effects import identity, lookalikes, repeats, routes
from handoffs.runtime.effects.contention import Contention
from handoffs.runtime.side_threads import WatchedThread
from tests.simulation.mutations.needs import fault, has, node, write
from tests.simulation.mutations.patching import around, mutation, returning
from tests.simulation.nodes import Handoff, Job, Retry, Sequence, Together, Update

_UNKEYED = write(keyed=False)
_RIVALS = has(node(Update), at_least=2)


def _failing(inside):
    return node(Job, inside, failures=1)


def _retried(how, **fields):
    return has(node(Retry, node(Together, _UNKEYED, how=how, **fields)))


def _is_short(patience):
    return patience is not None and patience < 0.1


def _not_holding(is_let_go):
    """`is_let_go` gets the earlier write, and the one that may repeat it."""

    def holds(original, step, own):
        held, now = original(step, own), step.run.effects.now
        return {id: words for id, words in held.items() if not is_let_go(now[id], own)}

    return around(repeats, "holds", holds)


# Reusing too little


@mutation("at most once", has(node(Handoff, _failing(_UNKEYED), retries=1)))
def retry_reuses_its_write():
    def holds(original, step, own):  # or else a person would stop the repeat
        return {} if same_write(step, own) else original(step, own)

    same_write = repeats.same_write
    yield returning(repeats, "same_write")
    yield around(repeats, "holds", holds)


@mutation("at most once", has(node(Job, _UNKEYED, is_model=True)))
def model_repeats():
    yield around(repeats, "model_writes", lambda _, step: iter(()))


# Reusing too much


@mutation("no lost write", has(node(Handoff, _failing(_UNKEYED), item="1")))
def reuse_needs_the_same_input():
    yield returning(routes, "is_another_attempt", True)


@mutation("no lost write", has(node(Sequence, _UNKEYED, construct=bool)))
def reuse_needs_an_unused_result():
    def same_write(original, step, own):
        made = (it for it in step.run.effects.now.values() if it.state in APPLIED)
        same = (it.id for it in made if it.id != own.id and identity.is_same_call(it, own))
        return original(step, own) or next(same, None)

    yield around(repeats, "same_write", same_write)


def _ignoring_destinations(keyed):
    def other_scope(original, one, other):
        return "" if bool(one.key) == keyed else original(one, other)

    return around(identity, "other_scope", other_scope)


@mutation("no lost write", has(_failing(write(keyed=False, varies="by account"))))
def reuse_needs_the_same_destination():
    yield _ignoring_destinations(keyed=False)


@mutation("no lost write", has(_failing(write(keyed=True, varies="by account"))))
def key_includes_the_destination():
    yield _ignoring_destinations(keyed=True)


# Holds


@mutation("at most once", has(_failing(write(keyed=False, varies="by try"))))
def reworded_write_held():
    yield returning(routes, "may_be_same_work", False)


@mutation(
    "at most once",
    has(node(Handoff, _failing(write(keyed=False, varies="by try")), again=lambda to: " " in to)),
)
def fallback_held():
    def may_be_same_work(original, ours, theirs):
        return ours[0].name == theirs[0].name and original(ours, theirs)

    yield around(routes, "may_be_same_work", may_be_same_work)


@mutation("at most once", has(node(Handoff, _failing(_UNKEYED), again=lambda to: " " in to)))
def same_arguments_held():
    yield _not_holding(identity.is_same_call)


@mutation("at most once", has(node(Handoff, write(varies="by try"), timeout=bool)))
def write_after_unknown_held():
    yield _not_holding(lambda earlier, own: earlier.state in IN_DOUBT)


@mutation("at most once", has(node(Retry, write(varies="fresh"))))
def fresh_ids_held():
    yield returning(lookalikes, "differ_only_in_new_ids", False)


@mutation("at most once", _retried(lambda how: how.startswith(("gather", "shield", "wait("))))
def dropped_task_held():
    yield returning(forking, "WatchedTask")


@mutation("at most once", _retried("Thread", patience=_is_short))
def dropped_thread_held():
    yield returning(WatchedThread, "watch_thread")


@mutation(
    "at most once",
    _retried(lambda how: how in ("ThreadPoolExecutor", "to_thread"), patience=_is_short),
)
def dropped_pool_work_held():
    yield returning(WatchedThread, "watch_future")


# Read, modify, write


@mutation("no lost update", _RIVALS)
def rivals_take_turns():
    @contextlib.asynccontextmanager
    async def turn(original, contention):
        try:
            yield
        finally:
            async with original(contention):  # so that later writes still learn of this one
                pass

    yield around(Contention, "turn", turn)


@mutation("no lost update", _RIVALS)
def overtaken_rival_reads_again():
    yield returning(Contention, "overtaken", [])


@mutation("no lost update", has(node(Update, idempotent=False), 2), fault("request late"))
def rival_in_doubt_awaited():
    yield returning(Contention, "in_doubt", [])
