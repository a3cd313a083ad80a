import dataclasses
import functools
import sqlite3
import types

import httpx
import pytest
from pydantic import BaseModel, SecretStr

from handoffs.core.fingerprints import CHANGING, MAX_PATHS, differing, fingerprint
from handoffs.core.secrets import Secrets


def of(value, **settings):
    return fingerprint({"to": value}, Secrets(b"key"), **settings)


class Client:
    def __init__(self, host, token="", log=None):
        self._host, self.token, self.log = host, token, log or []
        self.requests = 0

    def send(self):
        self.requests += 1


@dataclasses.dataclass(slots=True)
class Account:
    region: str
    client: object = None


class Settings(BaseModel):
    url: str
    password: SecretStr = SecretStr("")


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (str, "to"),
        (lambda it: ["ops", it], "to"),
        (lambda it: [{"name": it}], "to"),
        (lambda it: {it: 1}, "to"),
        (lambda it: {"account_key": it}, "to.account_key"),
        (Client, "to.host"),
        (lambda it: Client(it).send, "to.self.host"),
        (lambda it: Account("eu", Client(it)), "to.client.host"),
        (lambda it: Settings(url=it), "to.url"),
        (lambda it: types.SimpleNamespace(db=it), "to.db"),
        (lambda it: functools.partial(print, it), "to.arguments"),
        (lambda it: httpx.Client(base_url=f"http://{it}.test"), "to.base_url"),
    ],
)
def test_plain_data_tells_destinations_apart(make, path):
    assert differing(of(make("staging")), of(make("prod"))) == [path]
    assert of(make("staging")) == of(make("staging"))
    assert "staging" not in str(of(make("staging")).values())


@pytest.mark.parametrize(
    "make",
    [
        SecretStr,
        lambda it: {"password": it},
        lambda it: Client("a", token=it),
        lambda it: Client("a", log=[it]),
        lambda it: Settings(url="a", password=it),
        lambda it: f"postgresql://app:{it}@db/shop",
        lambda it: sqlite3.connect(":memory:"),
    ],
)
def test_secrets_and_state_do_not(make):
    assert differing(of(make("before-rotation")), of(make("after-rotation"))) == []


def test_an_object_that_has_been_used_is_the_same():
    client = Client("a")
    before = of(client)
    client.send()
    assert of(client) == before


def test_only_paths_that_both_have_count():
    assert (
        differing(of({"db": "a"}, settings_only=True), of({"db": "a", "x": 1}, settings_only=True))
        == []
    )
    assert differing({"to": CHANGING}, of("a")) == differing(of("a"), {"to": CHANGING}) == []


def test_what_is_large_or_holds_itself_costs_little():
    loop = {}
    loop |= {f"key{number}": loop for number in range(MAX_PATHS)}
    assert len(of(loop)) == MAX_PATHS and of(list(range(10**6))) == {}
