"""The errors that reach a program. Each message gives the cause, then the next step."""


class HandoffsError(Exception):
    """The base of every error that this library raises."""


class UsageError(HandoffsError):
    """The program or the command line asked for something that cannot be done."""


class Unrecordable(UsageError):
    """A value cannot be stored as JSON and read back the same."""


class WrongArguments(UsageError):
    """A call does not fit its tool's JSON schema. A model is told, and may correct it."""


class LedgerError(HandoffsError):
    """The ledger cannot be opened, read or written. What it already holds is intact."""


def how_to_install(extra: str) -> str:
    """By path: on a package index, our name would be someone else's package."""
    return f"Run `pip install '/path/to/clone[{extra}]'`, with the path of your clone of handoffs."
