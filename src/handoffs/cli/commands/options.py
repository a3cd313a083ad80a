"""The options that several commands share."""

from __future__ import annotations

import dataclasses
import re
from typing import Annotated

from cyclopts import Parameter

from handoffs.cli.session import Session

_AGE = re.compile(r"([0-9]{1,9})([smhd])")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@Parameter(name="*")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Common:
    json: bool = False
    "Print one JSON document on stdout."

    ledger: Annotated[str | None, Parameter(metavar="PLACE")] = None
    "A path or a postgresql:// URL. Without this: HANDOFFS_LEDGER, or the project's .handoffs."

    def session(self) -> Session:
        return Session(self.ledger, self.json)


@Parameter(name="*")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Deciding(Common):
    resume: bool = False
    "Also continue the run."

    by: Annotated[str | None, Parameter(metavar="NAME")] = None
    "Who decides, for the record. Without this: your user name."


@Parameter(name="*")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Placing(Common):
    temporal: Annotated[str | None, Parameter(metavar="ADDRESS")] = None
    "Leave the run to the runners that this Temporal server knows, and wait for it."

    queue: Annotated[str | None, Parameter(metavar="NAME")] = None
    "Their queue, if it is not `handoffs`. Alone, it takes the address from TEMPORAL_ADDRESS."

    def session(self) -> Session:
        return Session(self.ledger, self.json, temporal=self.temporal, queue=self.queue)


COMMON, DECIDING, PLACING = Common(), Deciding(), Placing()


def age_s(text: str) -> int | None:
    """The seconds in an age such as 90d, if it is one."""
    age = _AGE.fullmatch(text)
    return int(age[1]) * _UNITS_S[age[2]] if age else None
