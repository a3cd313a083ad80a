"""What must be true of each of our parsers, whatever it is given."""

import ast
import contextlib
import json
import re
import tomllib
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from handoffs.bridge.wiring.files import File
from handoffs.core import formulas
from handoffs.core.arithmetic import operands_of
from handoffs.core.errors import UsageError
from handoffs.core.numbers import number_cell, numbers_in
from handoffs.mcp import wire
from handoffs.mcp.sse import Events

SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}


def pieces(data):
    size = 1 + sum(data) % 7
    return [data[at : at + size] for at in range(0, len(data), size)]


def formula(data):
    """Plain arithmetic has the tree that Python gives it, and nothing fails but by refusal."""
    text, ours, pythons = data.decode(errors="replace"), None, None
    with contextlib.suppress(formulas.BadFormula):
        ours = _our_tree(formulas.parse(text))
        operands_of(text, 1.5, lambda number: 1)
    is_plain = re.fullmatch(r"[-+*/^(). 0-9]{1,30}", text) and not re.search(
        r"(?<![.\d])0\d|\d\.(?!\d)", text
    )
    if is_plain:
        source = text.strip().replace("**", "^").replace("^", " ** ").replace("(", "(\n")
        with contextlib.suppress(SyntaxError, KeyError):
            pythons = _python_tree(ast.parse(source, mode="eval").body)
        assert ours == pythons


def _our_tree(node):
    if isinstance(node, formulas.Operand):
        return float(node.number)
    if isinstance(node, formulas.Negation):
        return "-", _our_tree(node.inner)
    return node.sign, _our_tree(node.left), _our_tree(node.right)


def _python_tree(node):
    match node:
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.UnaryOp(sign, inner):
            return ("-", _python_tree(inner)) if type(sign) is ast.USub else _python_tree(inner)
        case ast.BinOp(left, sign, right):
            return SIGNS[type(sign)], _python_tree(left), _python_tree(right)
    raise SyntaxError


def numbers(data):
    """No number is made of part of another, and no line changes how the next one is read."""
    text = data.decode(errors="replace")
    found = [number for number, _ in numbers_in(text)]
    assert found == [number for line in text.split("\n") for number, _ in numbers_in(line)]
    printed = re.findall(r"[0-9]+(?:[.,][0-9]+)*", text)
    whole = {
        re.sub("[.,]", "", part).strip("0") for each in printed for part in [each, *each.split(",")]
    }
    for number in [*found, *number_cell(text)]:
        assert "".join(map(str, Decimal(number).as_tuple().digits)).strip("0") in whole
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?", text):
        assert found == number_cell(text) == [Decimal(text)]


def _framed(chunks):
    framer = wire.Framer()
    return [message for chunk in chunks for message in framer.feed(chunk)]


def _depth(value):
    if not isinstance(value, list | tuple):
        return 0
    return 1 + max(map(_depth, value), default=0)


def framing(data):
    """Where a stream is cut changes nothing, noise costs no message, and JSON stays as it was."""
    last = wire.reply("last", {})
    stream = data + b"\n" + wire.line_of(last)
    messages = _framed([stream])
    assert messages == _framed(pieces(stream))
    assert messages[-1] == last
    for message in messages:
        wire.member(message.params, "name")
        wire.fields(message.result)
        [again] = _framed([line := wire.line_of(message)])
        assert wire.line_of(again) == line
    try:
        text = data.decode()
        value = json.loads(text, parse_constant=int)
        json.dumps(value, ensure_ascii=False).encode()  # half of a surrogate pair is replaced
        depth = _depth(json.loads(text, object_pairs_hook=lambda pairs: [it for _, it in pairs]))
    except (ValueError, RecursionError):
        return
    for excess in (0, 1) if depth < wire.MAX_DEPTH - 1 and not re.search(r"\\u[dD]", text) else ():
        around = wire.MAX_DEPTH - 1 - depth + excess
        line = b'{"jsonrpc":"2.0","id":1,"result":%b}' % (b"[" * around + data + b"]" * around)
        [reply] = _framed([wire.on_a_line(line)])
        assert b"nested" in bytes(reply.error) if excess else not reply.error
        assert excess or json.loads(bytes(reply.result)) == json.loads(line)["result"]


def events(data):
    """As the HTML standard's steps read it, wherever it is cut."""
    expected, lines, kind, id, last_id = [], [], b"", b"", b""
    for line in re.split(rb"\r\n|\r|\n", data.removeprefix(b"\xef\xbb\xbf"))[:-1]:
        name, value = re.fullmatch(rb"([^:]*)(?:: ?(.*))?", line).groups(b"")
        if not line:
            if kind in (b"", b"message") and b"".join(lines).strip():
                expected.append(b"\n".join(lines))
            lines, kind, last_id = [], b"", id
        lines += [value] * (name == b"data")
        kind = value if name == b"event" else kind
        id = value if name == b"id" and 0 not in value else id
    for chunks in ([data], pieces(data)):
        stream = Events()
        assert [each for chunk in chunks for each in stream.feed(chunk)] == expected
        assert stream.last_id == last_id.decode(errors="replace")


def _read(name, data):
    with contextlib.suppress(UsageError):
        return File(Path(name), data)
    return None


def _tables(value, keys=()):
    if isinstance(value, dict):
        yield keys, value
        for key, inner in value.items():
            yield from _tables(inner, (*keys, key))


def _edits(file):
    for keys, table in list(_tables(file.value))[-3:]:
        yield {keys: dict.fromkeys(list(table)[:1]) | {"new": {"a": [1]}}}
        yield {keys: dict.fromkeys(list(table)[-1:], "changed")}
        yield {keys: dict.fromkeys(list(table)[-2:])}


def _once_each(pairs):
    if len(dict(pairs)) < len(pairs):
        raise ValueError
    return dict(pairs)


def json_file(data):
    """It reads JSON as the standard library does, and can edit whatever it reads."""
    file = _read("a.json", data)
    if data.count(b"[") + data.count(b"{") < 100 and len(data) < 400:
        with contextlib.suppress(ValueError):
            text = data.decode(json.detect_encoding(data))
            expected = json.loads(text, object_pairs_hook=_once_each, parse_constant=int)
            assert file.value == expected
    for edits in _edits(file) if file else ():
        file.edited(edits)  # it reads its result back, and raises if that is wrong


def toml_file(data):
    """An edit is made or refused, and is refused only for its layout."""
    file = _read("a.toml", data)
    for edits in _edits(file) if file else ():
        with contextlib.suppress(UsageError):
            [(keys, edit)], table = edits.items(), tomllib.loads(file.edited(edits).text)
            for key in keys:
                table = table[key]
            assert {key: table.get(key) for key in edit} == edit


class Target(NamedTuple):
    """Inputs start as a `sample`, into which `words` are spliced."""

    check: Callable[[bytes], None]
    samples: list[str]
    words: list[str]


JSON_WORDS = [*'{}[],:"\\ \n\r\t', '"a"', '"b":1', "[]", "{}", "1e9", "-0", "null", "\\\\", '\\"']
JSON_WORDS += ["\\ud83d", "\\ude00", "é", "\ufeff", "\u2028", "\0"]
TARGETS = {
    "formulas": Target(
        formula,
        ["(120 - 98) / 98", "-2 ^ 3 ^ -.5 * 4", "1"],
        [*"+-*/^()[] 019.,%$", "**", "e99", "1,000", " million", "^100", "^(1/3)", "\u2212"],
    ),
    "numbers": Target(
        numbers,
        ["It fell by $(1,452.4) million, or 12.5%.", "a,10,200\n10-20ms", "7"],
        [*"019.,:/-+() %$e\n", "000", "\u2212", "USD", " per cent", "GB", "年", "²", "٣", "e999"],
    ),
    "framing": Target(
        framing,
        ['{"jsonrpc":"2.0","id":1,"method":"m","params":{"name":"[{"}}', '[{"a":"]"},[["\\""]]]'],
        [*JSON_WORDS, '"jsonrpc":"2.0",', '"id":7,', '"result":', '"error":null,', "9" * 30],
    ),
    "events": Target(
        events,
        ["id: 1\r\nevent: message\r\ndata: a\r\ndata: b\r\n\r\n", "data:x\n\n: note\n\n"],
        [*"\r\n: \0\x0b\x0c\x1c\x85", "\r\n", "data", "id", "event", "retry:5", "\ufeff", "\n\n"],
    ),
    "json": Target(
        json_file,
        ['{"s": {"a": 1, // one\n "b": [true], /* two */},\n}', '{"a":{"b":"c"},"d":{}}'],
        [*JSON_WORDS, "//", "/*", "*/", "// c\n", "/* c */", "\x0c", "\xa0"],
    ),
    "toml": Target(
        toml_file,
        ['[s.a] # one\nb = "c"\nd.e = [\n1]\n[s.f]\ng = {h = 1}\n', "[[a]]\nb='''\n'''"],
        [*"[]{}=.,#\"'\\ \n\t", "\r\n", '"""', "'''", "a", "x=1\n", "[t]\n", "nan", "2026-01-01"],
    ),
}
