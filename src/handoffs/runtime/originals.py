"""Giving a function that is called again the inputs that it was first given.

Its first call may have changed them in place, as by turning a row's dollars into cents.
"""

from __future__ import annotations

import contextlib
import copy
from typing import TYPE_CHECKING, Any

from handoffs.core.errors import Unrecordable
from handoffs.core.fingerprints import SCALARS
from handoffs.core.packing import Packed
from handoffs.core.secrets import Secrets
from handoffs.core.unpacking import Reader

if TYPE_CHECKING:
    from handoffs.runtime.targets import Call


class Original:
    """One input, as it was."""

    def __init__(self, value: Any, secrets: Secrets) -> None:
        self._packed, self._copy = Packed(value, secrets), None
        if self._packed.is_lossy or self._packed.draft.withheld:  # its record cannot give it back
            with contextlib.suppress(Exception):
                self._copy = copy.deepcopy(value)

    def is_like(self, value: Any, secrets: Secrets) -> bool:
        try:
            now = Packed(value, secrets)
        except Unrecordable:
            return False
        before = Packed(self._packed.plain, secrets).plain  # more secrets may be known by now
        return bool(now.plain == before and now.unshown == self._packed.unshown)

    def anew(self, changed: Any) -> Any:
        """An input that can be neither recorded nor copied is a live object, and stays."""
        packed = self._packed
        if packed.is_lossy or packed.draft.withheld:
            return changed if self._copy is None else copy.deepcopy(self._copy)
        inside = {outcome.id: outcome.evidence for outcome in packed.outcomes}
        return Reader().read(packed.draft, inside.__getitem__, classes=packed.classes)


def keep(call: Call, secrets: Secrets) -> None:
    if call.originals is None:
        given = (each for each in call.inputs.items() if _is_users_object(each[1]))
        call.originals = {name: Original(value, secrets) for name, value in given}


def _is_users_object(value: Any) -> bool:
    """A shared state, for one, is meant to move on."""
    return not (isinstance(value, SCALARS) or type(value).__module__.startswith("handoffs."))


def restore(call: Call, secrets: Secrets) -> None:
    """Replace the inputs that have changed. The caller's own objects stay as they are."""
    for name, original in (call.originals or {}).items():
        if not original.is_like(call.inputs[name], secrets):
            call.inputs[name] = original.anew(call.inputs[name])
