import base64
import html
import json
import random
import shlex
import string
import urllib.parse

import httpx
import pydantic
import pytest
import yarl

from handoffs.core.secrets import Secrets

WRITERS = {
    "repr": repr,
    "ascii": ascii,
    "repr of bytes": lambda it: repr(it.encode()),
    "json": json.dumps,
    "json as PHP has it": lambda it: json.dumps(it).replace("/", r"\/"),
    "json in json in a repr": lambda it: repr(json.dumps(json.dumps(it, ensure_ascii=False))),
    "quote": urllib.parse.quote,
    "form": urllib.parse.quote_plus,
    "quoted twice": lambda it: urllib.parse.quote(urllib.parse.quote_plus(it)),
    "httpx": lambda it: str(httpx.URL("http://h/", params={"q": it})),
    "yarl": lambda it: str(yarl.URL("http://h/").with_query(q=it)),
    "html": html.escape,
    "shell": shlex.quote,
}


def secrets_to_try():
    dice = random.Random(1)
    for _ in range(60):
        middle = dice.choices(string.punctuation + "\\\\''\" \n\té€😀ab1", k=dice.randrange(12))
        yield f"Head{''.join(middle)}Tail"


@pytest.mark.parametrize("writer", WRITERS)
def test_an_escaped_secret_is_withheld(writer):
    for secret in secrets_to_try():
        text = Secrets(known=[f"{secret}\n"]).withhold(WRITERS[writer](secret))
        assert "<secret>" in text and "Head" not in text and "Tail" not in text, secret


@pytest.mark.parametrize("user", ["", "a", "ab", "abc"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_base64_is_withheld_at_any_alignment(user, encode):
    for secret in secrets_to_try():
        encoded = encode(f"{user}:{secret}".encode()).decode()
        for text in (encoded, urllib.parse.quote(encoded, safe="")):
            before, _, after = Secrets(known=[secret]).withhold(text).partition("<secret>")
            assert len(before) <= 6 and len(urllib.parse.unquote(after)) <= 3, secret


def test_bytes_that_are_no_text_are_known_as_they_are_printed():
    secrets, key = Secrets(), bytes(range(200, 216))
    secrets.add(key)
    assert secrets.withhold(f"{key!r} {key.hex()}") == "b'<secret>' <secret>"


def test_a_secret_that_pydantic_has_shortened_is_masked():
    secret = "Zq9xT7pLmW3vB8nK" * 5
    with pytest.raises(pydantic.ValidationError) as raised:
        pydantic.TypeAdapter(int).validate_python(secret)
    assert "'<secret>...<secret>'" in Secrets(known=[secret]).scrub(str(raised.value))


def test_a_part_of_a_secret_is_masked_in_errors_and_its_host_is_not():
    secrets = Secrets(known=["postgresql://app:p%40ss-W0rd@db.example/shop"])
    assert secrets.scrub("db.example refused p@ss-W0rd") == "db.example refused <secret>"
    unescaped = Secrets(known=["postgresql://app:Zq9xT7pL/x@db/shop"])
    assert unescaped.scrub("invalid literal for int(): 'Zq9xT7pL'").endswith("'<secret>'")


def test_similar_text_is_left_alone():
    text = "test key, test_key, TEST-KEY and testkey"
    assert Secrets(known=["test-key"]).withhold(text) == text
