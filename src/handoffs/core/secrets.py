"""The redactor: it keeps secrets and credentials out of records, logs and models' prompts.

`withhold` is for values, and takes out only known secrets. `scrub` is for errors and logs, and also
takes out whatever is shaped like a credential.
"""

from __future__ import annotations

import hmac
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from handoffs.core import credentials
from handoffs.core.credentials import MASK
from handoffs.core.secret_forms import SHORTEST, Form, forms_of, parts_of, without_cut_ends
from handoffs.core.secret_search import secrets_in, variables_behind

_PARTS_OF_DEPS = 10_000
_PARTS_OF_AN_ARGUMENT = 500
_PARTS_BEHIND_AN_ERROR = 2_000
_JSON_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')
_CHARS_PAST_A_LIMIT = 20_000  # half of a credential would no longer look like one


class Secrets:
    """The secrets that one run or server has handled, so that they are caught once unwrapped.

    With no `key`, each is replaced by a plain `<secret>`, since its hash could be guessed.
    """

    __slots__ = ("_forms", "_indexed", "_key", "_searched", "known")

    def __init__(self, key: bytes = b"", known: Iterable[str] = ()) -> None:
        self._key = key
        self.known: set[str] = set()
        self._indexed: frozenset[str] = frozenset()
        self._forms: list[Form] = []
        self._searched: dict[str, object] = {}
        for secret in known:
            self.add(secret)

    def add(self, secret: object) -> None:
        text = _text_of(secret)
        if len(text) >= SHORTEST:
            self.known.add(text)
            if isinstance(secret, bytes) and text.encode() != secret:
                self.known.update(Form.of_bytes(secret))

    def stand_in(self, secret: object) -> str:
        """What takes a secret's place in a record: equal for equal secrets, useless otherwise."""
        self.add(secret)
        return self._mask(secret if isinstance(secret, bytes) else str(secret))

    def with_none_known(self) -> Secrets:
        return Secrets(self._key)

    def keyed(self, material: bytes) -> str:
        """A hash that nobody can test guesses against without the ledger's key."""
        return hmac.digest(self._key, material, "sha256").hex()

    def learn(self, deps: object) -> None:
        """Get to know each `SecretStr` and `SecretBytes` that `deps` holds."""
        for secret in secrets_in(deps, _PARTS_OF_DEPS):
            self.add(secret)

    def learn_live(self, arguments: Mapping[str, object]) -> None:
        """The same for live arguments. A handle that comes with every call is searched once."""
        for name, value in arguments.items():
            if self._searched.get(name) is not value:
                self._searched[name] = value
                for secret in secrets_in(value, _PARTS_OF_AN_ARGUMENT):
                    self.add(secret)

    def including(self, more: Iterable[object]) -> Secrets:
        """A copy that knows more. A run's own secrets must be the same on a resume, since they
        decide how its inputs are recorded."""
        other = self.with_none_known()
        other.known |= self.known
        for secret in more:
            other.add(secret)
        return other

    def for_error(self, error: BaseException) -> Secrets:
        """A copy that also knows the secrets that the code which raised `error` had at hand, such
        as a module's settings, or a token that was renewed after the run began."""
        return self.including(secrets_in(variables_behind(error), _PARTS_BEHIND_AN_ERROR))

    def withhold(self, text: str) -> str:
        """`text` with a stand-in for each known secret, however that is escaped or encoded."""
        if len(text) < SHORTEST or not self.known:
            return text
        if self._indexed != self.known:
            self._indexed = frozenset(self.known)
            forms = (form for secret in self._indexed for form in forms_of(secret))
            self._forms = sorted(forms, key=Form.precedence)
        for form in self._forms:
            if form.anchor in text:
                text = form.replaced(text, self._mask)
        return text

    def withhold_in_json(self, data: bytes) -> bytes:
        """Only within its strings, since a secret's digits may also be a number's."""

        def withheld(string: re.Match[bytes]) -> bytes:
            text = json.loads(string[0].decode(errors="replace"), strict=False)
            clean = self.withhold(text)
            return string[0] if clean == text else json.dumps(clean).encode()

        if not self.known or self.withhold(whole := data.decode(errors="replace")) == whole:
            return data
        return _JSON_STRING.sub(withheld, data)

    def scrub(self, message: str, limit: int | None = None, *, strict: bool = False) -> str:
        """An error message without known secrets, or anything shaped like a credential.

        It is cut to `limit` afterwards. `strict` is for a display that nobody acts on, and also
        masks what only might be a credential: a URL's path, or a word that looks random.
        """
        text = self.withhold(message)
        if limit is not None:
            text = text[: limit + _CHARS_PAST_A_LIMIT]
        for secret in tuple(self.known):
            for part in parts_of(secret):
                if part.anchor in text:
                    text = part.replaced(text, self._mask)
            text = without_cut_ends(secret, text)
        printable = text.encode(errors="backslashreplace").decode()
        return credentials.masked(printable, strict)[:limit]

    def scrub_data(self, plain: Any) -> Any:
        """`scrub` for an error that is JSON data."""
        if isinstance(plain, dict):
            return {
                self.scrub(key): MASK if credentials.is_field(key, it) else self.scrub_data(it)
                for key, it in plain.items()
            }
        if isinstance(plain, list):
            return list(map(self.scrub_data, plain))
        return self.scrub(plain) if isinstance(plain, str) else plain

    def _mask(self, secret: str | bytes) -> str:
        if not self._key:
            return MASK
        material = secret if isinstance(secret, bytes) else secret.encode(errors="replace")
        return f"<secret {self.keyed(material)[:24]}>"


def _text_of(secret: object) -> str:
    return secret.decode(errors="replace") if isinstance(secret, bytes) else str(secret)
