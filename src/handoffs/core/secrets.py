"""Keeping secrets and credentials out of the ledger and off the screen."""

from __future__ import annotations

import hmac
import itertools
import re
from typing import Any

# A shorter secret would match ordinary words and numbers by chance.
_SHORTEST_TRACKED = 6
_PARTS_SEARCHED = 10_000
# The names of environment variables and headers whose values are credentials.
CREDENTIAL_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|credentials?|auth(orization)?|cookie|(^|_)(pat|pass))$", re.I
)
_MASK = "<secret>"
_CREDENTIALS = re.compile(
    r"""(?: (?<=://) [^\s/:@]{0,256} : (?P<password> [^\s/]{1,512} ) @
          | \b (?:Bearer|Basic) \ (?P<header> (?=[a-z]{0,64}[A-Z0-9]) [\w.~+/=-]{16,} )
          | (?i: (?:api[_-]?key|token|secret|password|[?&]key|signature) = ) (?P<field> [^\s&'"]+ )
          | \b (?P<key> (?:sk|rk|ghp|gho|github_pat|xox[abp]) [-_] [\w*-]{16,} | AIza[\w-]{30,} )
        )""",
    re.VERBOSE,
)


class Secrets:
    """The secrets that one run has handled, so that they are caught even once unwrapped."""

    __slots__ = ("_key", "known")

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.known: set[str] = set()

    def stand_in(self, secret: object) -> str:
        """What takes a secret's place in a record: equal for equal secrets, useless otherwise."""
        text = secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
        if len(text) >= _SHORTEST_TRACKED:
            self.known.add(text)
        material = secret if isinstance(secret, bytes) else text.encode(errors="replace")
        return f"<secret {self.keyed(material)[:24]}>"

    def with_none_known(self) -> Secrets:
        return Secrets(self._key)

    def keyed(self, material: bytes) -> str:
        """A hash that nobody can test guesses against without the ledger's key."""
        return hmac.digest(self._key, material, "sha256").hex()

    def learn(self, deps: object) -> None:
        """Get to know the secrets in `deps`: in its dicts, lists, models and dataclasses."""
        parts: list[Any] = [deps]
        for part in itertools.islice(parts, _PARTS_SEARCHED):
            if hasattr(type(part), "get_secret_value"):
                self.stand_in(part.get_secret_value())
            elif isinstance(part, dict | list | tuple):
                inside = part.values() if isinstance(part, dict) else part
                parts += itertools.islice(inside, max(0, _PARTS_SEARCHED - len(parts)))
            else:
                kind = type(part)
                for fields in ("__dataclass_fields__", "__pydantic_fields__"):
                    parts += [getattr(part, name, None) for name in getattr(kind, fields, ())]

    def withhold(self, text: str) -> str:
        """`text` with a stand-in for each known secret."""
        for secret in sorted(self.known, key=len, reverse=True):
            if secret in text:
                text = text.replace(secret, self.stand_in(secret))
        return text

    def scrub(self, message: str) -> str:
        """An error message without known secrets, or anything shaped like a credential."""
        printable = message.encode(errors="backslashreplace").decode()
        return _CREDENTIALS.sub(_mask, self.withhold(printable))


def _mask(match: re.Match[str]) -> str:
    start, end = match.span(match.lastgroup or 0)
    return match.string[match.start() : start] + _MASK + match.string[end : match.end()]
