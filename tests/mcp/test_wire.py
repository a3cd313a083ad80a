import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

import handoffs as hf
from handoffs.mcp import wire

NOISE = [b"", b"Ready!\n", b'{"level":"info"}\n42\nnull\n', b"\xff\xfe caf\xe9\n", b"working... "]
NOISE += [b'{"jsonrpc":"2.0","id":99,"result":{"te']


def read(data, size):
    framer = wire.Framer()
    return [it for at in range(0, len(data), size) for it in framer.feed(data[at : at + size])]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(NOISE), st.text()), max_size=5), st.integers(1, 40))
def test_messages_survive_noise_and_any_split(parts, size):
    data = b"".join(noise + wire.line_of(wire.reply(1, [text])) for noise, text in parts)
    assert [json.loads(bytes(it.result)) for it in read(data, size)] == [[it] for _, it in parts]


def test_broken_characters_inside_a_reply_are_replaced():
    (reply,) = read(b'{"jsonrpc":"2.0","id":1,"result":"\xe9 \\ud83d \\ud83d\\ude00"}\r\n', 7)
    assert json.loads(bytes(reply.result)) == "\ufffd \ufffd \U0001f600"


@pytest.mark.parametrize(
    "form", [b'{"jsonrpc":"2.0","id":7,"result":%b}', b'{"result":%b,"jsonrpc":"2.0","id":7}']
)
@pytest.mark.parametrize(
    ("result", "problem"),
    [(b"[" * 999 + b"]" * 999, b"nested"), (b'"%b"' % (b"x" * 9000), b"MB"), (b"NaN", b"not JSON")],
    ids=["deep", "large", "malformed"],
)
def test_an_unreadable_reply_fails_its_own_call_and_no_other(form, result, problem, monkeypatch):
    monkeypatch.setattr(wire, "MAX_BYTES", 4000)
    bad, good = read(form % result + b"\n" + wire.line_of(wire.reply(8, ["[" * 999])), 500)
    assert (bad.id, good.id, bool(good.error)) == (7, 8, False)
    assert problem in bytes(bad.error)


def test_what_is_sent_is_one_line_and_within_the_limits():
    assert wire.line_of(wire.request("m", Raw(b'{\r\n "a": 1\n}'))).count(b"\n") == 1
    with pytest.raises(hf.UsageError, match="nested"):
        wire.line_of(wire.request("m", Raw(b"[" * 300 + b"]" * 300)))
