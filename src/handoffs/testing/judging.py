"""Comparing a run that was crashed and resumed with runs that were left alone."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from handoffs.testing.execution import Ending, Point, Returned

_SHOWN = 5
_SHOWN_CHARS = 300

_UNDECLARED = (
    "No effect's function ran twice, so a resume repeated a write that is made outside any "
    "effect. Move it into a function marked @hf.effect."
)
_SENT_AGAIN = (
    "An effect's function ran again after it had written. Its read-back must find every write "
    "that landed, and `idempotent=True` needs a destination that drops repeats. A destination "
    "held in memory dies in the crash: use `crashes.destination()` in its place."
)
_NOT_REPEATABLE = (
    "A resumed flow must make the same calls. Make random values and read the time inside a "
    "worker or an effect, or with `hf.now()`."
)


@dataclasses.dataclass
class Trial:
    """One run, from an empty ledger to its end. `held` is what each destination gained."""

    ledger: Path
    ending: Ending
    points: list[Point]
    returned: list[Returned]
    held: dict[str, Counter[str]]

    @property
    def calls(self) -> Counter[str]:
        """The writes that effects' functions made. A resend that is to be dropped is not one."""
        once = {each.effect: each for each in self.returned if each.idempotent}
        made = [*once.values(), *(each for each in self.returned if not each.idempotent)]
        return Counter(f"{each.action} [{each.call[:6]}]" for each in made)


class Judge:
    """What differs between two runs with no crash, such as a timestamp, is not held against one
    with a crash. Such writes are then only counted."""

    def __init__(self, clean: Trial, again: Trial, resets: bool) -> None:
        self._clean, self._again, self._resets = clean, again, resets

    def faults(self, trial: Trial) -> list[str]:
        ending, clean, again = trial.ending, self._clean, self._again
        if ending.error:
            return [f"Could not resume: {ending.error}"]
        found = []
        for name, held in trial.held.items():
            found += self._compare(trial, f" in {name}", held, clean.held[name], again.held[name])
        if not trial.held:
            found += self._compare(trial, "", trial.calls, clean.calls, again.calls)
        if ending.diverged:
            found.append(f"Diverged: {ending.diverged[0]}\n{_NOT_REPEATABLE}")
        elif not ending.unknown:
            found += self._other_outcome(ending)
        return found

    def _compare(
        self, trial: Trial, where: str, got: Counter[str], usual: Counter[str], again: Counter[str]
    ) -> list[str]:
        finished = not (trial.ending.unknown or trial.ending.diverged)
        most, is_steady = usual | again, usual == again
        unseen = 1 if is_steady else max(most.values())  # how often a new write may be there
        repeated = [
            f"{_short(write)} is there {count} times, not {most[write] or unseen}"
            for write, count in got.items()
            if count > (most[write] or unseen)
        ]
        counts = f"{got.total()} writes where a run with no crash makes {usual.total()}"
        # An unfinished run may make a write of its own on purpose, such as an alert.
        if got.total() > max(usual.total(), again.total()) and (finished or not is_steady):
            repeated = repeated or [f"{counts}: {_listed(got - usual)}"]
        if repeated:
            ran_twice = len(trial.returned) > len(self._clean.returned)
            advice = _SENT_AGAIN if ran_twice else _UNDECLARED
            return [f"Written twice{where}: {'; '.join(repeated[:_SHOWN])}.\n{advice}"]
        # With nothing reset, a read-back rightly finds the write of an earlier trial.
        if not finished or not self._resets:
            return []
        if got.total() < min(usual.total(), again.total()):
            lost = _listed(usual - got) if is_steady else counts
            advice = "A read-back must return None unless the write is really there."
            return [f"Lost{where}: {lost}.\n{advice}"]
        if is_steady and got != usual:
            return [f"Other writes{where}: {_listed(got - usual)}, not {_listed(usual - got)}."]
        return []

    def _other_outcome(self, ending: Ending) -> list[str]:
        usual, again = self._clean.ending, self._again.ending
        if ending.status not in (usual.status, again.status):
            return [f"Other outcome: {ending.status}, not {usual.status}. {ending.reason}"]
        if self._resets and usual.value == again.value != ending.value:
            advice = "A read-back must return what its effect would have returned."
            return [f"Other result: {_short(ending.value)}, not {_short(usual.value)}.\n{advice}"]
        return []


def _short(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."


def _listed(writes: Iterable[str]) -> str:
    return ", ".join(map(_short, list(writes)[:_SHOWN]))
