"""The forms in which a known secret turns up: escaped, encoded, or in part."""

from __future__ import annotations

import base64
import functools
import itertools
import re
from collections.abc import Callable, Iterator

from handoffs.core import credentials

SHORTEST = 6  # a shorter secret would match ordinary words and numbers by chance
_LONGEST_ESCAPED = 10_000  # a pattern for more would take too long to compile
_SHORTEST_LINE = 16
_LONGEST_CUT_END = 64
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]+")
_URL_SAFE = str.maketrans("+/", "-_")
# Each level of `repr` or JSON doubles the backslashes of the one before.
_BACKSLASHES = r"\\{0,15}+"
_LETTER_ESCAPES = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_SPELLINGS = {
    " ": [r"\+", "%2[Bb]"],
    "&": ["&amp;"],
    "<": ["&lt;"],
    ">": ["&gt;"],
    '"': ["&quot;"],
    "'": ["&apos;", rf"""{_BACKSLASHES}'"{_BACKSLASHES}'"{_BACKSLASHES}'"""],  # as `shlex` has it
}


class Form:
    """A text to look for. Unless it `is_exact`, any of its punctuation may be escaped.

    Libraries disagree on which characters they escape and how, but all leave letters and digits
    alone. So its longest run of those, the `anchor`, is a quick test of whether it may be there.
    """

    def __init__(self, text: str, is_exact: bool = False) -> None:
        self.text = text
        self.is_exact = is_exact or _is_plain(text) or len(text) > _LONGEST_ESCAPED
        runs = [text] if self.is_exact else _ALPHANUMERIC.findall(text)
        self.anchor: str = max(runs, key=len, default="")

    @staticmethod
    def of_bytes(secret: bytes) -> list[str]:
        """The texts that stand for bytes which are no text."""
        return [repr(secret)[2:-1], *_encodings(secret)]

    def precedence(self) -> tuple[int, bool]:
        """The longest go first, since one may hold another."""
        return -len(self.text), not self.is_exact

    def replaced(self, text: str, mask: Callable[[str], str]) -> str:
        if self.is_exact:
            return text.replace(self.text, mask(self.text))
        mask = functools.cache(mask)
        return self._pattern.sub(lambda found: mask(found[0]), text)

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        pieces = []
        for char, run in itertools.groupby(self.text):
            count = len(list(run))
            most = 16 * count if char in "\\'" else count  # these are escaped by doubling
            is_plain = _is_plain(char)
            pieces.append(char * count if is_plain else f"(?:{_escapes(char)}){{{count},{most}}}+")
        return re.compile("".join(pieces))


@functools.lru_cache(maxsize=4096)
def forms_of(secret: str) -> tuple[Form, ...]:
    """Those that give the whole secret away."""
    bare = credentials.without_scheme(secret.strip())
    if len(bare) < SHORTEST:
        bare = secret
    texts = dict.fromkeys([bare, *_encodings(bare.encode(errors="replace"))])
    if _is_plain(secret):
        del texts[secret]
    return Form(secret, is_exact=True), *map(Form, texts)


@functools.lru_cache(maxsize=4096)
def parts_of(secret: str) -> tuple[Form, ...]:
    """The credentials within a secret such as a database's URL, and the lines of a key file."""
    from urllib.parse import unquote

    inside = (secret[start:end] for start, end in credentials.spans(secret))
    # A URL parser that meets an unescaped password quotes it up to the first delimiter.
    found = [it for each in inside for it in (each, unquote(each), re.split("[/?#]", each)[0])]
    if len(secret) <= _LONGEST_ESCAPED:
        lines = map(str.strip, secret.splitlines())
        found += [it for it in lines if len(it) >= _SHORTEST_LINE and credentials.is_base64(it)]
    parts = {it for it in found if len(it) >= SHORTEST and not credentials.is_wording(it)}
    forms = (form for part in parts - {secret} for form in forms_of(part))
    return tuple(sorted(forms, key=Form.precedence))


def without_cut_ends(secret: str, text: str) -> str:
    """Pydantic, `reprlib` and databases shorten a long value to its ends, around an ellipsis."""
    for dots in ("...", "…"):
        if dots in text and (secret[:SHORTEST] in text or secret[-SHORTEST:] in text):
            for size in range(min(len(secret), _LONGEST_CUT_END), SHORTEST - 1, -1):
                text = text.replace(secret[:size] + dots, credentials.MASK + dots)
                text = text.replace(dots + secret[-size:], dots + credentials.MASK)
    return text


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isalnum()


def _encodings(data: bytes) -> Iterator[str]:
    """Hex, and base64 at each alignment, less the characters that depend on what is around it."""
    yield data.hex()
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        middle = encoded[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        yield from (middle, middle.translate(_URL_SAFE))


def _escapes(char: str) -> str:
    """A pattern for one character as URLs, HTML, JSON, `repr` and shells write it."""
    code, utf8 = ord(char), char.encode(errors="surrogatepass")
    utf16 = char.encode("utf-16-be", errors="surrogatepass").hex(" ", 2).split()
    escape = rf"{_BACKSLASHES}(?<=\\)"
    numbered = [
        "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in utf8),
        "".join(f"{escape}x{byte:02x}" for byte in utf8),
        "".join(f"{escape}u{unit}" for unit in utf16),
        f"{escape}(?:x{code:02x}|U{code:08x})",
        f"&#(?:0?{code}|x{code:x});",
    ]
    lettered = [escape + _LETTER_ESCAPES[char]] if char in _LETTER_ESCAPES else []
    itself = r"\\" if char == "\\" else _BACKSLASHES + re.escape(char)
    return "|".join([f"(?i:{'|'.join(numbered)})", *lettered, *_SPELLINGS.get(char, ()), itself])
