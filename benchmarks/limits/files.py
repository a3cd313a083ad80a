"""The limits of the files that we read."""

import json
from functools import partial
from pathlib import Path

from benchmarks.limits import MB, limit, nested
from handoffs.bridge.wiring.files import File, contents
from handoffs.evaluation.cases import FORMAT, read_cases

FORMS = {
    "JSON": ("a.json", '{"servers": {"s": {"command": "notes"}}, "other": %s}'),
    "TOML": ("a.toml", 'other = %s\n[servers.s]\ncommand = "notes"'),
}


def edited(language, other):
    name, form = FORMS[language]
    (path := Path(name)).write_text(form % other)
    file = File(path, contents(path)).edited({("servers", "s"): {"command": "handoffs"}})
    assert file.value["servers"] == {"s": {"command": "handoffs"}}
    return file.value["other"]


def host_file_size(language, size):
    """Claude Code keeps its history in this file."""
    item = json.dumps("What does this function do? " * 4)
    count = (size - 100) // (len(item) + 2)
    assert len(edited(language, "[" + f"{item},\n" * count + "]")) == count


def host_file_depth(language, size):
    assert edited(language, "[" * (size - 1) + "]" * (size - 1)) == nested(size - 1)


for each in FORMS:
    name = f"a host's {each} file"
    limit(f"bytes of {name}", 32 * MB, 256 * MB, "over 32 MB", False)(partial(host_file_size, each))
    limit(f"nesting of {name}", 100, 10**6, "Flatten it")(partial(host_file_depth, each))


@limit("bytes of a line of a case set", 256 * MB - 999, 1024 * MB, "over 256 MB", quick=False)
def case_size(size):
    read = {"kind": "read", "name": "page", "value": "x" * (MB - 44)}
    case = {"format": FORMAT, "id": "a", "worker": "w", "started_at": "2026-01-01T00:00:00Z"}
    case |= {"inputs": {}, "outcome": {"status": "completed"}, "calls": [read] * (size // MB)}
    with open("cases.jsonl", "w") as file:
        json.dump(case, file)
    [found] = read_cases("cases.jsonl").values()
    assert len(found.calls) == size // MB
