"""Recognizing a credential that nobody declared: by its name, or by its shape.

A model has to act on an error, and destinations are told apart by their masked text. So the less a
name says, the more its value must look like a secret. Every pattern runs in linear time.
"""

from __future__ import annotations

import enum
import functools
import itertools
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

MASK = "<secret>"
_MASKED = r"<secret(?:\ [0-9a-f]{1,64})?>"
ANY_MASK = re.compile(_MASKED)


@functools.cache
def _compiled(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """On first use, which keeps the import quick."""
    return re.compile(pattern, flags)


# Names

_SECRET_WORD = (
    r"(?:api|private|access|secret)[_-]?key|token|secret|passw(?:or)?d|credential|authorization"
    r"|cookie"
)
_VARIABLE = (
    r"(?i)(?:key|token|secret|passw(?:or)?d|passphrase|credentials?|auth(?:orization)?|cookie"
    r"|(?:^|_)(?:pat|pass)|_pwd|key_base)$"
)
_SHORTEST_ARGUMENT = 8


@functools.lru_cache(maxsize=4096)
def is_about_secret(name: str) -> bool:
    """Whether an attribute holds a secret or describes one, as `token_expiry` does. An
    `account_key` does not: it may well say where a write goes."""
    return bool(_compiled(_SECRET_WORD, re.IGNORECASE).search(name))


def is_credential_name(name: str) -> bool:
    """Whether an environment variable, a header or an option is named like a credential."""
    return bool(_compiled(_VARIABLE).search(name.replace("-", "_")))


def in_settings(named: Iterable[tuple[str, str]]) -> list[str]:
    """The values of variables or headers that are credentials, or that hold one as a URL may."""
    return [value for name, value in named if is_credential_name(name) or spans(value)]


def in_arguments(arguments: Sequence[str]) -> list[str]:
    """The same for a command's arguments."""
    found = []
    for before, word in itertools.pairwise(["", *arguments]):
        name, value = before if before.startswith("-") else "", word
        if assigned := _compiled(r"(?s)([\w.-]+)=(.*)").fullmatch(word):
            name, value = assigned.groups()
        is_long = len(value) >= _SHORTEST_ARGUMENT and not value.startswith("-")
        if is_long and (spans(value) or (is_field(name, value) and not is_wording(value))):
            found.append(value)
    return found


def without_scheme(value: str) -> str:
    return _compiled(r"(?i)\A(?:Bearer|Basic|Token) +").sub("", value)


def without_passwords(url: str) -> str:
    """A whole URL that stays usable, with its password from elsewhere. It may be malformed."""
    url = _compiled(r"(?i)(?<=[?&])(?:ssl)?password=[^&]*&?").sub("", url)
    return _compiled(r"(?s)(://[^:@]*):.*(?=@)").sub(r"\1", url).rstrip("?&")


# Values

_WORD = r"(?:[A-Z]?[a-z]{2,20}+|[A-Z]{2,20}+)"
_WORDING = rf"(?:{_WORD}{{1,5}}+|\d{{1,9}}+|[A-Za-z]\d{{0,2}}+)"
# What stands where a credential would: a remark on it, a placeholder, or code.
_NO_VALUE = rf"""(?x)
    (?i: none|null|nil|undefined|true|false|yes|no|not|is|was|has|must|should|cannot|can't|too|this
       | required|missing|invalid|incorrect|wrong|expired|revoked|empty|unset|denied|unknown|field
       | option|flag|argument|to|or|and|for|token|str|string|redacted ) [.,]? (?:\ |\Z)
  | (?: (?:{_MASKED}|[*.…=])+ | [A-Z_]{{0,30}}(?:PASSWORD|TOKEN|KEY|SECRET) | <[A-Za-z_ -]*>
      | \$\{{?[A-Z_]+\}}? | \{{[a-z_]*\}} | %s ) \Z
  | --?[a-z][a-z-]*(?:=|\Z)
  | [A-Za-z_.]{{3,40}}[(\[](?:['"]|[a-z_]+=|\)?\Z)
"""


def is_wording(value: str) -> bool:
    """Whether it is words and small numbers, as `invalid_grant` and `order-7` are."""
    return bool(
        _compiled(rf"[/~.]{{0,3}}{_WORDING}(?:[-_./: ]{_WORDING})*+[.:!]?").fullmatch(value)
    )


def is_base64(value: str) -> bool:
    return bool(_compiled(r"[\w+/=-]+").fullmatch(value)) and not is_wording(value)


def _looks_random(value: str) -> bool:
    return (
        len(value) >= 12
        and not is_wording(value)
        and bool(_compiled(r"\d|[a-z][A-Z]").search(value))
    )


# Fields: a name, a separator and a value


class _Doubt(enum.IntEnum):
    """How much a value must look like a secret for it to be masked."""

    ANY = 0
    NOT_A_WORD = 1
    NOT_PROSE = 2
    RANDOM = 3


_NAME_CHARS = string.ascii_letters + string.digits + "_-"
_LONGEST_NAME = 64
_JUDGED_CHARS = 80
_PASSWORD = r"pass_?(?:word|wd|phrase|code)|pwd"
# Tried in order on the name in snake case.
_NAMES = (
    (
        r"(?:page|next|continuation|sync|cursor|idempotency|progress|fencing|cancel\w*|stop|eos|bos"
        r"|pad|unk|per|partition|primary|sort|cache|public|routing|object|old)_?(?:token|key|pwd)$",
        None,
    ),
    (rf"(?:{_PASSWORD}|secret|cookie)s?$|authorization$|secret_(?:key_base|string)$", _Doubt.ANY),
    (
        r"(?:api|private|secret|access|signing|encryption|master|subscription|auth|shared)_?keys?$"
        r"|(?:access|refresh|auth|api|bot|session|security|bearer|private)_?token$",
        _Doubt.ANY,
    ),
    (r"(?:token|credentials?|(?:^|_)(?:auth|pass|pat|jwt|sig|signature))$", _Doubt.NOT_A_WORD),
)
_QUOTE = r"""\\{0,7}+["']"""
_FIELD = rf"""(?x)
    (?=[aAbBcCjJkKpPsStT]) (?!(?<=<)secret[ >])
    (?i: (?P<name> key|token|secret(?:_?string)?|pass(?:_?(?:word|wd|phrase|code))?|pwd|credential
                 | auth(?:orization)?|cookie|sig(?:nature)?|pat|jwt|base ) s? ) (?:_?\d)?
    (?: (?P<assigned> (?:{_QUOTE}\]?)? (?:\ {{1,20}}+(?::?=|=>)\ {{1,3}}|=>\ ?|=(?!=)|%3[Dd]) )
      | (?P<colon> (?:{_QUOTE})? \ ?:(?![:/]) [ \t]{{0,20}}+ )
      | (?P<listed> {_QUOTE} , \ ? )
      | (?P<tagged> > )
      | (?P<invalid> (?:\n|\\n) \ \ [^\n\[\\]{{0,200}}+ \[type=\w{{1,40}}+,\ input_value= )
      | (?P<spaced> \ (?:(?:is|was|provided:)\ )? )
    )"""
_OPENING = rf"(?:\[(?=\\*+[\"'A-Z]))?(?:b?(?P<quote>{_QUOTE}))?"
_SCHEME = r"(?:(?i:Bearer|Basic)|[Tt]oken) (?=\S)"
_ANY_SCHEME = r"[A-Za-z]{2,12}+(?:\d?-[A-Za-z]{2,12}+\d{0,3}+){0,3}+ (?=\S)"
# Punctuation ends a value only where it would in a sentence, a query or a connection string.
_BARE = rf"""(?x) (?![{{(\[]) (?: {_MASKED}
    | [^\s"'\\,;&)\]}}<`%]++ | %(?!26) | \\(?![nrt"'\\]) | <(?!/)
    | [,)\]}}"'`]{{1,3}}+(?=[^\s"'\\,;:.)\]}}>`]) | [;&](?![\w.\ -]{{1,40}}+=|amp;|[\s"']|\Z) )++"""
_PAIR = rf"""[\w.-]++=(?:{_QUOTE}[^"'\n]*+["']|(?:{_MASKED}|[^\s,;"'\\])*+)"""
_PAIRS = rf"{_PAIR}(?:[,;] ?{_PAIR})*+"  # of cookies, or of a scheme such as Digest
_BRACED = r"\{[^{}\n]{1,4096}+\}"
_ODBC_BRACED = r"\{[^{}\s\"']++\}"
_LINE_END = r"(?m)\r?$|[,}\"']|\\[rn]"


def is_field(name: str, value: object) -> bool:
    """Whether `value` is a credential, going by the name of its field."""
    doubt = _doubt_of(name[-_LONGEST_NAME:]) if isinstance(value, str) else None
    return doubt is not None and _is_secret(str(value)[:_JUDGED_CHARS], doubt)


@functools.lru_cache(maxsize=1024)
def _doubt_of(name: str) -> _Doubt | None:
    snake = _compiled(r"(?<=[a-z])(?=[A-Z])|-").sub("_", name).lower().rstrip("_0123456789")
    for pattern, doubt in _NAMES:
        if _compiled(pattern).search(snake):
            return doubt
    return _Doubt.RANDOM if name.isupper() and snake.endswith("_key") else None


def _is_secret(value: str, doubt: _Doubt) -> bool:
    if not value.strip() or _compiled(_NO_VALUE).match(value):
        return False
    if doubt is _Doubt.ANY:
        return True
    if len(value) < 6 or _compiled(r"0x[0-9a-fA-F]{40}\Z|\w+://|.*? (?![0-9a-f]+>)").match(value):
        return False  # the address of a crypto token, a URL, or a sentence
    if doubt is _Doubt.NOT_A_WORD:
        return not is_wording(value) or (len(value) > 12 and value[0].isalpha())
    return _looks_random(value) if doubt is _Doubt.RANDOM else not is_wording(value)


def _fields(text: str, strict: bool) -> Iterator[Span]:
    search, position = _compiled(_FIELD).search, 0
    while found := search(text, position):
        span = _value_of(found, strict)
        position = span[1] if span else found.end("name")
        if span:
            yield span


def _value_of(field: re.Match[str], strict: bool) -> Span | None:
    text, separator = field.string, str(field.lastgroup)
    head = text[max(0, field.start() - _LONGEST_NAME) : field.start()]
    before = head.rstrip(_NAME_CHARS)
    name = head[len(before) :] + text[field.start() : field.start(separator)]
    doubt = _doubt_of(f"api_{name}" if before[-4:].lower() == "api " else name)
    if strict and is_credential_name(name):
        doubt = _Doubt.ANY
    elif name == "key" and separator == "assigned" and before.endswith(("?", "&", "&amp;")):
        doubt = _Doubt.NOT_PROSE
    opening = _compiled(_OPENING).match(text, field.end())
    if doubt is None or opening is None:
        return None
    start, quote = opening.end(), opening["quote"]
    is_header = name.lower().endswith(("authorization", "cookie", "cookies"))
    if known := _compiled(_SCHEME).match(text, start):
        start = known.end()
    elif name.lower().endswith("authorization") and separator != "spaced":
        other = _compiled(_ANY_SCHEME).match(text, start)
        start = other.end() if other else start
    stop = functools.partial(_value_end, text, start, quote, is_header)
    end = stop(start + _JUDGED_CHARS)
    value = text[start:end]
    if not strict:
        is_last = bool(_compiled(_LINE_END).match(text, end))
        if known or (is_header and "=" in value):
            doubt = _Doubt.ANY
        else:
            doubt = _doubt_in_place(doubt, before, name, field, bool(quote), is_last)
        if name == "PWD" and value.startswith("/"):  # the shell's working directory
            return None
    return (start, stop(len(text))) if doubt is not None and _is_secret(value, doubt) else None


def _doubt_in_place(
    doubt: _Doubt, before: str, name: str, field: re.Match[str], is_quoted: bool, is_last: bool
) -> _Doubt | None:
    """Outside a field or an option, what follows such a name is mostly the rest of a sentence."""
    separator, is_option = field.lastgroup, name.startswith("-")
    if separator == "colon" and not is_quoted:
        if before.endswith(("/", ":")) and field["colon"][0] == ":":
            return None  # the end of a path or of an ARN
        is_password = is_last and _compiled(rf"(?i)(?:{_PASSWORD})$").search(name)
        return doubt if is_password else max(doubt, _Doubt.NOT_PROSE)
    if separator == "listed" and not is_option:
        is_pair = is_quoted and _compiled(rf"[(\[]b?{_QUOTE}\Z").search(before)
        return max(doubt, _Doubt.NOT_PROSE) if is_pair else None
    if separator == "spaced" and not is_option:
        is_password = is_quoted and _compiled(rf"(?i)(?:{_PASSWORD})$").search(name)
        return doubt if is_password else None if before.endswith("/") else _Doubt.RANDOM
    if separator == "tagged" and not before.endswith(("<", ":")):
        return None
    return doubt


def _value_end(text: str, start: int, quote: str | None, is_header: bool, limit: int) -> int:
    patterns = [_PAIRS, _BRACED, _BARE] if is_header else [_ODBC_BRACED, _BARE]
    if quote:  # one that is never closed was cut short, and what follows is no part of it
        closing = rf"(?<!\\){re.escape(quote)}|…"
        at_limit = r"|\Z" if limit < len(text) else ""
        patterns = [rf"(?:(?!{closing})[^\n])*+(?={closing}{at_limit})", _BARE]
    matches = (_compiled(each).match(text, start, limit) for each in patterns)
    return next((found.end() for found in matches if found), start)


# Shapes that need no field. In each, the group is the credential.

_GAP = rf"(?:\ |{_QUOTE},\ ?{_QUOTE})"  # between arguments, in a line or in a list
_ARGUMENT = r"""[^\s"'\\]"""
_ARGUMENTS = rf"(?:{_GAP}{_ARGUMENT}{{1,200}}+){{0,12}}?{_GAP}"
_URL_PASSWORD = r"""[^\s/?"]{1,512} | [^\s@"]{1,128}+"""  # it should be escaped, and often is not
_NO_PORT = r"""(?!\d{1,5}[/?#"',\s])"""
_TOKENS = r"""
    (?:sk|rk|gh[pousr]|github_pat|xox[abcdeprs]|xapp|glpat|whsec|shpat|shpss|dop_v1)
        [-_] [\w*-]{16,}+
  | (?:hf|npm|gsk|r8|ntn|lin_api|sbp|lsv2_[a-z]{2})_ [A-Za-z0-9]{30,}+ [\w]*+
  | (?:xai|pplx|tvly|pypi|GOCSPX)- (?=[a-z-]{0,20}+[A-Z0-9]) [\w-]{24,}+
  | (?:AIza|ya29\.|hvs\.) [\w-]{24,}+ | A[KS]IA[A-Z0-9]{16}\b | SG\.[\w-]{16,}+\.[\w-]{16,}+
  | eyJ[\w-]{8,}+ (?:\.[\w-]*+){2,4}+
"""
# Each has the lowercase words without which it cannot match, to save the search.
_SHAPES = {
    rf"""://[^\s/:"\[]{{0,256}}+:{_NO_PORT}({_URL_PASSWORD})@(?!sha256:)""": "@",
    r"https?://((?=[A-Za-z_]*+\d)\w{20,}+)@": "@",
    r"""(?<![^\s"'=])\w++:([^\s:]{1,128})@(?:tcp|unix)\(""": "@tcp( @unix(",
    rf"(?<![\w-])({_TOKENS})": "",
    r"\b(?:Bearer|Basic)\ ((?=[a-z]{0,64}[A-Z0-9])[\w.~+/=-]{16,}+)": "bearer basic",
    r"""-----BEGIN[ A-Z]{0,20}\ PRIVATE\ KEY[ A-Z]{0,6}-----
        ((?:[\w\s+/=\\:,.]++|-(?!----))++)""": "-----begin",
    r"(?i:AccountKey=)([\w+/]{40,}+=*)": "accountkey=",
    r"[?&]code=([\w%.~/=-]{24,}+)": "code=",
    r"hooks\.slack\.com/services/\w++/\w++/(\w++)": "hooks.slack",
    r"/api/webhooks/\d++/([\w-]{24,}+)": "/api/webhooks/",
    r"/bot\d++(?::|%3A)([\w-]{24,}+)": "/bot",
    r"(?i:IDENTIFIED\ BY\ )\\?'([^'\n]++)": "identified by",
    rf"""auth=\({_QUOTE}[^"'\n]{{0,256}}+["'],\ ?{_QUOTE}([^"'\n]++)""": "auth=(",
    # HTTP clients refuse a key that was read with its line break, and do not name the header.
    rf"header\ value:?\ b?{_QUOTE}\ ?((?=[^\s\\]{{16}})[\w.~+/=-]++)(?=[\\\s\"'])": "header",
    r"input_value=(\{[^\n]{0,40}?\.\.\.[^\n]{0,40}?\}),\ input_type": "input_value={",
    rf"\b(?:mysql|mariadb)[\w-]{{0,10}}+{_ARGUMENTS}-p({_ARGUMENT}++)": "mysql mariadb",
    rf"\b(?:sshpass|mongo\w{{0,10}}+|login){_ARGUMENTS}-p{_GAP}({_ARGUMENT}++)": "-p",
    rf"\bredis-cli{_ARGUMENTS}-a{_GAP}({_ARGUMENT}++)": "redis-cli",
    rf"""(?<![\w-])(?:-u|--user){_GAP}["']?[\w.@+-]*+:(?!\d++\b)({_ARGUMENT}++)""": "-u",
}
_HINTS = [(hint, shape) for shape, hints in _SHAPES.items() for hint in hints.split(" ")]
_STRICT_SHAPES = (
    r"://(\S*)@",
    r"://(?:\S*@)?+[^\s/?\#]*+[/?\#](\S++)",
    r"(?<![\w+-])((?=[\w+-]*\d)[\w+-]{20,})",
)


def spans(text: str, strict: bool = False) -> list[Span]:
    """Where the credentials are, in order. They may overlap."""
    lowered = text.lower()
    found = list(_fields(text, strict))
    likely = {shape for hint, shape in _HINTS if hint in lowered}
    for shape in likely.union(_STRICT_SHAPES) if strict else likely:
        found += (each.span(1) for each in _compiled(shape, re.VERBOSE).finditer(text))
    return sorted(span for span in found if not _compiled(_NO_VALUE).match(text, *span))


def masked(text: str, strict: bool = False) -> str:
    pieces: list[str] = []
    position = 0
    for start, end in spans(text, strict):
        if start >= position:
            pieces += text[position:start], MASK
        position = max(position, end)
    return "".join([*pieces, text[position:]])
