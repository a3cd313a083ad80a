"""The readers agree with the standard library's, and the editors change only what they are told."""

import contextlib
import json
import random
import re
import tomllib
from pathlib import Path

import pytest

from handoffs.bridge.wiring.files import File
from handoffs.core.errors import UsageError
from handoffs.mcp import jsonc
from handoffs.mcp.entries import filled
from tests.bridge.wiring.samples import sample

TEXTS = ["", "a", "// b", "/* c */", '"', "\\", "é😀", "\n", "}, ]", "# d", "'''", "=", "\x7f"]
KEYS = ["a", "b", "c d", "e.f", "//"]


def any_value(dice, depth=2):
    kind = dice.randrange(5 if depth else 3)
    if kind < 3:
        return dice.choice([*TEXTS, True, 0, -1.5e-7])
    values = [any_value(dice, depth - 1) for _ in range(dice.randrange(4))]
    return values if kind == 3 else dict(zip(dice.sample(KEYS, 4), values, strict=False))


def any_entry(dice):
    return {key: any_value(dice) for key in dice.sample(KEYS, dice.randrange(5))}


def any_edit(dice):
    return {key: dice.choice([None, any_value(dice)]) for key in dice.sample(KEYS, 3)}


def untidy_json(dice, value, newline):
    def gap():
        mark = f'<{dice.random()}> ",'
        return dice.choice(["", " ", newline, newline + "\t", f"/*{mark}*/", f"//{mark}{newline}"])

    if not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=dice.random() < 0.5)
    keys = (
        [f"{json.dumps(key)}{gap()}:{gap()}" for key in value] if isinstance(value, dict) else None
    )
    values = value.values() if keys else value
    parts = [
        gap() + (keys[place] if keys else "") + untidy_json(dice, each, newline) + gap()
        for place, each in enumerate(values)
    ]
    inside = ",".join(parts) + dice.choice(["", "," if parts else ""]) + gap()
    return f"[{inside}]" if keys is None else f"{{{inside}}}"


def untidy_toml(dice, entries, newline):
    def end():
        return dice.choice(["", f" # <{dice.random()}> [ ' =", newline]) + newline

    def written(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f'"{key}" = {written(it)}' for key, it in value.items()) + "}"
        if isinstance(value, list):
            return "[" + "".join(f"{written(each)},{end()}" for each in value) + "]"
        text = json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
        return dice.choice([text, f'""{text}""']) if isinstance(value, str) else text

    first, tables = "[servers]" + end(), ""
    for name, entry in entries.items():
        form = dice.choice(["inline", "dotted", "table"])
        if form == "inline":
            first += f"{name} = {written(entry)}{end()}"
        elif form == "dotted":
            first += "".join(f"{name} . '{key}'={written(it)}{end()}" for key, it in entry.items())
        else:
            inner = {key: it for key, it in entry.items() if isinstance(it, dict)}
            own = {key: it for key, it in entry.items() if key not in inner}
            for path, members in [("", own), *((f'."{key}"', it) for key, it in inner.items())]:
                tables += f"[servers.{name}{path}]{end()}"
                tables += "".join(
                    f'  "{key}" = {written(it)}{end()}' for key, it in members.items()
                )
    return (first + tables).removesuffix(dice.choice(["", newline]))


@pytest.mark.parametrize("suffix", [".json", ".toml"])
def test_an_edit_keeps_every_comment_line_ending_and_other_value(suffix):
    for seed in range(400):
        dice = random.Random(seed)
        newline = dice.choice(["\n", "\r\n"])
        entries = {name: any_entry(dice) for name in "xyz"}
        edits = {("servers", name): any_edit(dice) for name in "xz"}
        if suffix == ".toml":  # the editor needs a plain member to write beside
            for each in (*entries.values(), *edits.values()):
                each["command"] = dice.choice(TEXTS)
            text = untidy_toml(dice, entries, newline)
        else:
            text = untidy_json(dice, {"servers": entries}, newline) + newline
        file = File(Path(f"{seed}{suffix}"), text.encode(dice.choice(["utf-8", "utf-8-sig"])))
        assert file.value == {"servers": entries}, seed

        after = file.edited(edits)
        for (_, name), edit in edits.items():
            entries[name] = {
                key: it for key, it in (entries[name] | edit).items() if it is not None
            }
        assert after.value == {"servers": entries}, seed
        assert sorted(re.findall("<.*?>", after.text)) == sorted(re.findall("<.*?>", text)), seed
        assert after.text.count("\r\n") == after.text.count("\n") * (newline == "\r\n"), seed
        assert after.data[:1] == file.data[:1] or suffix == ".toml", seed


@pytest.mark.parametrize(("host", "standard"), [("cursor", json), ("codex", tomllib)])
def test_a_damaged_file_is_refused_or_read_as_the_standard_library_reads_it(host, standard):
    name, text = sample(host)
    for seed in range(1000):
        dice = random.Random(seed)
        at = dice.randrange(len(text))
        damaged = text[:at] + dice.choice([*TEXTS, *"{}[],:0"]) + text[at + dice.randrange(3) :]
        expected = found = None
        with contextlib.suppress(ValueError):
            expected = standard.loads(damaged)
        with contextlib.suppress(UsageError):
            found = File(Path(name), damaged.encode()).value
        assert expected is None or found == expected, seed


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [
        *(("a.json", "", each) for each in ("[", '{"a":', "/*", "1", " /")),
        ("a.json", '"', '\\"'),
        ("a.toml", "a=", "["),
        ("a.toml", "", "a."),
        ("a.toml", "a={", "a."),
        ("a.toml", "a={b=1, ", "a."),
    ],
)
def test_deep_or_endless_input_is_refused_in_one_pass(name, start, repeated):
    with pytest.raises(UsageError, match=name):
        File(Path(name), (start + repeated * 1_000_000 + "x=1").replace("/*/", "/* /").encode())


def test_dotted_keys_inside_inline_tables_count_as_nesting():
    with pytest.raises(UsageError, match="nested too deeply"):
        File(Path("a.toml"), ("a=" + ("{" + "a." * 90 + "b=") * 20 + "1" + "}" * 20).encode())


def test_variables_that_are_never_closed_are_passed_in_one_pass():
    assert filled(text := "${a:-" * 200_000, "It") == text


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "big.json").open("wb") as file:
        file.truncate(jsonc.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="over 32 MB"):
        jsonc.Document.read(tmp_path / "big.json")
