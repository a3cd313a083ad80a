import base64
import collections
import dataclasses
import functools
import hmac
import json
import types
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

import handoffs as hf
from handoffs.core.logs import logger
from handoffs.core.outcomes import Reason
from handoffs.core.secrets import Secrets
from tests.support import across_a_park, answer_all, handed_off

WORD = "correct-horse-battery"
SECRET = SecretStr(WORD)


class Login(BaseModel):
    password: SecretStr


@dataclasses.dataclass
class Settings:
    logins: list[Login]


def leaked(ledger):
    stored = b"".join(path.read_bytes() for path in ledger.parent.iterdir())
    assert b"root" in stored
    return WORD.encode() in stored or base64.b64encode(WORD.encode()) in stored


@pytest.mark.parametrize(
    "value",
    [SECRET, SecretBytes(WORD.encode()), {"a": [SECRET]}, Settings([Login(password=WORD)])],
    ids=lambda value: type(value).__name__,
)
async def test_a_secret_is_never_stored_and_never_replayed_as_stars(ledger, value):
    seen = []

    @hf.source
    async def vault(given):
        return given

    @hf.flow
    async def flow(given):
        seen.append(await vault(given))
        await hf.ask("Go on?")

    assert (await across_a_park(flow, value)).status == "completed"
    assert (seen, leaked(ledger)) == ([value, value], False)


def crash(word):
    raise ValueError(f"could not log in with {word}")


@pytest.mark.parametrize(
    "spill",
    [
        lambda word: f"the password is {word}",
        lambda word: {word: 1},
        lambda word: {word: 1, 2: 2},
        lambda word: {word: (1, 2)},
        lambda word: word.encode(),
        lambda word: [word] * 500,
        lambda word: hf.report(missing=word),
        lambda word: hf.provenance(origin=word, version=word),
        lambda word: hf.Partial(1, (word,)),
        lambda word: hf.Failed(reason=word),
        crash,
    ],
)
async def test_a_secret_that_was_unwrapped_is_still_kept_out(ledger, spill):
    @hf.source
    async def careless(secret):
        return spill(secret.get_secret_value())

    outcome = await handed_off(careless, SECRET)
    assert (leaked(ledger), WORD in outcome.reason.message) == (False, False)


@pytest.mark.parametrize("deps", [SECRET, {"login": SECRET}, Settings([Login(password=WORD)])])
async def test_a_secret_in_deps_is_kept_out_of_an_error(ledger, deps):
    @hf.source(context="login")
    async def connect(login):
        crash(WORD)

    assert ((await hf.run(connect, deps=deps)).status, leaked(ledger)) == ("failed", False)


async def test_a_run_whose_input_held_a_secret_needs_it_again():
    @hf.flow
    async def flow(secret):
        await hf.ask("Go on?")
        return secret == SECRET

    await hf.run(flow, SECRET, id="r")
    await answer_all()
    async with hf.Runtime() as runtime:
        with pytest.raises(hf.UsageError, match="same arguments"):
            await runtime.resume("r", flow)
    assert (await hf.run(flow, SECRET, id="r")).value is True


async def test_a_person_is_never_asked_for_a_secret():
    @hf.flow
    async def flow():
        await hf.ask("Password?", Login)

    assert "deps=" in (await hf.run(flow)).reason.message


def test_a_stand_in_tells_secrets_apart_only_under_one_key():
    one, other = Secrets(b"one"), Secrets(b"other")
    assert one.stand_in(WORD) == Secrets(b"one").stand_in(WORD)
    assert len({one.stand_in(WORD), one.stand_in(WORD + "!"), other.stand_in(WORD)}) == 3


class Plain:
    def __init__(self):
        self._token = SECRET

    @property
    def costly(self):
        pytest.fail("a property was called")

    def __getattr__(self, name):
        pytest.fail("its own code was called")


class Slotted:
    __slots__ = ("__token", "unset")

    def __init__(self):
        self.__token = SECRET


class Private(BaseModel):
    _token: SecretStr = SECRET


HOLDERS = [
    Plain(),
    Slotted(),
    Private(),
    types.SimpleNamespace(inner=[types.SimpleNamespace(token=SECRET)]),
    types.MappingProxyType({"a": {SECRET}}),
    collections.ChainMap({"a": collections.deque([SECRET])}),
    functools.partial(print, SECRET),
]


@pytest.mark.parametrize("number", range(len(HOLDERS)))
@pytest.mark.parametrize("given_as", ["deps", "argument"])
async def test_a_secret_is_found_in_any_object(ledger, number, given_as):
    holder = [HOLDERS[number]]

    @hf.source(context="client")
    async def read(client):
        return f"signed with {WORD}"

    @hf.flow
    async def flow():
        return await (read() if given_as == "deps" else read(holder))

    outcome = await hf.run(flow, deps={"client": holder} if given_as == "deps" else None)
    assert (outcome.value, leaked(ledger)) == (f"signed with {WORD}", False)


def test_the_search_is_bounded_and_reaches_settings_beside_a_large_client():
    client = types.SimpleNamespace(rows=[[number] for number in range(50_000)])
    client.itself = client
    secrets = Secrets()
    secrets.learn({"client": client, "settings": Settings([Login(password=WORD)])})
    assert secrets.known == {WORD}


async def test_an_error_is_cleared_of_a_secret_that_its_code_had_at_hand(ledger):
    @hf.source
    async def connect():
        crash(SECRET.get_secret_value())

    assert ((await hf.run(connect)).status, leaked(ledger)) == ("failed", False)


class Checked(BaseModel):
    total: Annotated[str, hf.Recomputed(lambda _: "another")]


@pytest.mark.parametrize("path", ["answer", "check", "claim", "effect", "read-back", "reason"])
async def test_each_way_that_an_error_takes_is_cleared(ledger, path):
    def fail(*_):
        raise KeyError(f"Config(password='{WORD}')")

    @hf.effect(settle=0.01)
    async def write():
        if path == "effect":
            fail()

    write.read_back(lambda: fail())

    @hf.worker
    async def claims() -> Checked:
        return Checked(total=WORD)

    targets = {
        "answer": hf.source(lambda: fail(), name="read", answers=[KeyError]),
        "check": hf.worker(lambda: 1, name="work", checks=[fail]),
        "claim": claims,
        "reason": hf.worker(lambda: hf.Failed(reason=Reason("own", f"pwd={WORD}")), name="own"),
    }
    outcome = await hf.run(targets.get(path, write), deps=SECRET if path == "claim" else None)
    assert outcome.status != "completed"
    assert (leaked(ledger), WORD in repr(outcome)) == (False, False)


def test_a_logged_message_and_its_traceback_are_cleared(caplog):
    try:
        crash(SECRET.get_secret_value())
    except ValueError:
        logger("handoffs.bridge.x").exception("Lost %s", f"redis://:{WORD}@cache")
    assert "Lost redis://:<secret>@cache" in caplog.text
    assert "ValueError: could not log in with <secret>" in caplog.text


def test_a_stand_in_is_what_stored_ledgers_hold():
    secrets = Secrets(b"key", [f" {WORD}\n", "battery"])
    stand_in = hmac.digest(b"key", f" {WORD}\n".encode(), "sha256").hex()[:24]
    assert secrets.withhold(f"a {WORD}\nb") == f"a<secret {stand_in}>b"


def test_json_stays_json():
    secrets = Secrets(known=["123456", 'a"b\\cd\\'])
    given = {"n": 123456, "s": "pin 123456", "t": 'a"b\\cd\\"'}
    withheld = json.loads(secrets.withhold_in_json(json.dumps(given).encode()))
    assert withheld == {"n": 123456, "s": "pin <secret>", "t": '<secret>"'}
    error = {"password": "hunter2", "said": ["Bearer of bad news", "pwd=hunter2"], "code": 7}
    cleared = {"password": "<secret>", "said": ["Bearer of bad news", "pwd=<secret>"], "code": 7}
    assert secrets.scrub_data(error) == cleared


def test_an_error_is_cut_after_it_is_cleared():
    assert Secrets(known=[WORD]).scrub(f"{WORD} " * 10**5, 12) == "<secret> <se"
