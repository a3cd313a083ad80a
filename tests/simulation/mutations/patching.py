"""Declaring a mutation and applying it. A patch that no longer fits the runtime is an error."""

import contextlib
import inspect
import traceback
from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

INTERNAL_ERROR = "no internal error"
MUTATIONS = {}

_errors = []  # those that patches have raised, which the runtime may have swallowed


class BrokenMutation(Exception):
    """The mutant raises an error where it should only lack a guard."""


class Mutation(NamedTuple):
    invariant: str
    needs: tuple
    patches: Callable


def mutation(invariant, *needs):
    """Declare a function that yields the patches which take out the guard that it is named for.

    `invariant` is what that guard is there to keep. Only seeds that meet all `needs` are tried.
    """
    if invariant == INTERNAL_ERROR:
        raise ValueError("A crash says nothing of a guard. Name the invariant that it keeps.")

    def declare(patches):
        MUTATIONS[patches.__name__.replace("_", "-")] = Mutation(invariant, needs, patches)
        return patches

    return declare


@contextlib.contextmanager
def without(guard):
    _errors.clear()
    with contextlib.ExitStack() as stack:
        for each in MUTATIONS[guard].patches():
            stack.enter_context(each)
        yield
    if _errors:
        raise BrokenMutation(f"A patch of {guard} raised {_errors[0]!r}.") from _errors[0]


def around(owner, name, wrapper):
    """Replace a function or a property with `wrapper`, which gets the original first."""
    original = getattr(owner, name)
    is_property = isinstance(original, property)
    function = original.fget if is_property else original

    def call(*args, **kwargs):
        with _noting_errors():
            return wrapper(function, *args, **kwargs)

    async def call_async(*args, **kwargs):
        with _noting_errors():
            result = wrapper(function, *args, **kwargs)
            return await result if inspect.iscoroutine(result) else result

    patched = call_async if inspect.iscoroutinefunction(function) else call
    return patch.object(owner, name, property(patched) if is_property else patched)


def returning(owner, name, value=None):
    return around(owner, name, lambda *args, **kwargs: value)


@contextlib.contextmanager
def _noting_errors():
    """The runtime's own errors, such as a lost fence, may pass through a patch."""
    try:
        yield
    except Exception as error:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        is_ours = innermost.f_globals.get("__package__") == __package__
        if is_ours or isinstance(error, TypeError | AttributeError):
            _errors.append(error)
        raise
