import base64
import dataclasses

import pytest
from pydantic import BaseModel, SecretBytes, SecretStr

import handoffs as hf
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


@pytest.mark.parametrize(
    "message",
    [
        "postgresql://app:{}@db/prod refused",
        "GET /v1?api_key={}&page=2",
        "Authorization: Bearer A{}",
        "Incorrect API key: sk-{}",
    ],
)
def test_a_credential_in_an_error_is_masked(message):
    scrubbed = Secrets(b"key").scrub(message.format(WORD))
    assert (WORD in scrubbed, "<secret>" in scrubbed) == (False, True)


def test_ordinary_words_are_not_masked():
    message = "Basic authentication failed at https://example.com:8080/a: the token expired"
    assert Secrets(b"key").scrub(message) == message
