import json
import random
import subprocess
import uuid

import aiohttp
import httpx
import pydantic
import pytest
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from handoffs.core.credentials import in_arguments, in_settings
from handoffs.core.secrets import Secrets

scrub = Secrets().scrub
SECRET = "Zq9xT7pLmW3vB8nK"

# Each § is a secret, and all else must stay.
SHAPES = r"""
{"user": "u", "api_key": "§", "n": 1}
{'clientSecret': '§'}
{"Authorization": ["Bearer §"], "Accept": ["*/*"]}
Config(user='u', password='§')
Config(password=§, port=5432)
Config(token=§)
headers[b'x-api-key'] = b'§'
[(b'host', b'h'), (b'x-api-key', b'§')]
{User:u Password:§ Port:1}
:password => "§"
password = §
  db_password: §
Authorization: token §
Authorization: § was refused
Proxy-Authorization: Negotiate §
PRIVATE-TOKEN: §
Ocp-Apim-Subscription-Key: §
sent Bearer § to it
GET /v1?api_key=§&page=2
for url 'https://h/x?sv=1&sig=§&se=2'
https://h/o?X-Amz-Signature=§&X-Amz-Expires=60
https://h/?key=§
https://h/?auth=§
https://h/login?next=%2Fa%3Faccess_token%3D§%26b
postgresql://app:§@db/prod refused
redis://:§@cache:6379/0
smtp://me@example.com:§@mail
https://§§@github.com/a/b
app:§@tcp(db:3306)/shop
host=db password=§ dbname=shop
Server=db;Uid=me;Pwd=§;Database=shop
AccountName=a;AccountKey=§§§;EndpointSuffix=x
AWS_SECRET_ACCESS_KEY=§ aws s3 ls
PGPASSWORD=§ psql
export STRIPE_KEY="§"
SECRET_KEY_BASE=§
deploy --token § --force
deploy --api-key=§ --force
['mysql', '--password', '§', 'shop']
['mysql', '-u', 'root', '-p§', 'shop']
docker login -u me -p § registry
sshpass -p § ssh host
redis-cli -h cache -a § ping
curl -u me:§ https://h
curl -H 'X-Auth-Token: §' https://h
auth=('me', '§')
<user>u</user><password>§</password>
ALTER ROLE app PASSWORD '§' VALID
CREATE USER a IDENTIFIED BY '§'
Incorrect API key provided: §
invalid token § for me
Illegal header value b'§\n'
https://hooks.slack.com/services/T01/B02/§
https://api.telegram.org/bot123:§§/getMe
""".strip().splitlines()

ORDINARY = r"""
Basic authentication failed at https://example.com:8080/a: the token expired
max_tokens=5, token count: 12, input_tokens: 123456789, token=12
run r used the key=order-7 for pay(key="order-7")
password is required
password: Field required; api_key: Input should be a valid string
{"password": ["This field is required."], "token": null, "secret": ""}
Invalid password: too short
password authentication failed for user "app"
missing ('password', 'email') and ['token', 'password', 'first_name']
the --password option is required; usage: x --token TOKEN --api-key <key>
Unexpected token: IDENTIFIER, and unexpected token '}'
could not refresh token: requests.exceptions.ConnectionError: refused
POST https://h/oauth/token: 401 Unauthorized
open /run/secrets/db_password: permission denied
arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod/db-AbCdEf
secret "db-login" not found; secret_name=db-login token_url=https://h/t
Authorization: denied by policy
Authorization header is missing; Bearer token is missing
account_key=acct_1Nv0FGQ9RKHgCVdK idempotency_key=Zq9xT7pLmW3vB8nK {"key": "cus_NffrFeUfNV2Hib"}
https://h/list?page_token=Zq9xT7pLmW3vB8nK&key=reports/2024/q1.csv&code=404
{"token": "USDC"} token=0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48
http://localhost:8080/?email=a@b.example ssh://git@host:22/repo docker://img:1@sha256:ab
Duplicate key (id)=(123456789012) and KeyError: 'password'
Login(password=SecretStr('**********')) connect(password=os.environ["P"])
Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE
PWD=/home/me OLDPWD=/tmp first_pass=true format=json compat=legacy2024mode
docker run -u 1000:1000 -p 8080:80 app; mkdir -p logs; mysql -p shop
commit 9c108ab5e7d14fe4dee488ad8f443b4ac6567b5e, order 112-9876543-1234567, author=ada1815
""".strip().splitlines()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("write", [str, repr, json.dumps])
def test_a_credential_is_masked_and_nothing_else(shape, write):
    expected = write(shape.replace("§§§", "§").replace("§§", "§").replace("§", "<secret>"))
    assert scrub(write(shape.replace("§", SECRET))) == expected
    assert scrub(expected) == expected


@pytest.mark.parametrize(
    "message",
    [
        "password='correct § horse'",
        r'{"password": "a\"§"}',
        "PASSWORD=a&b;c,§",
        "Pwd={a;§};",
        "postgresql://app:a/b#§@db",
        "postgresql://app:a@§@db",
        "Cookie: theme=dark; sid=§",
        "cookies={'sid': '§'}",
        'Authorization: Digest username="u", response="§"',
        "Authorization: AWS4-HMAC-SHA256 Credential=a/b, SignedHeaders=host;date, Signature=§",
        "key sk-proj-§",
        "key sk-§",
        "ghp_§§",
        "hf_§§",
        "xoxb-1-§",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.§",
        "-----BEGIN RSA PRIVATE KEY-----\nMIIE\n§\n-----END RSA PRIVATE KEY-----",
        r"'-----BEGIN PRIVATE KEY-----\nMIIE\n§",
    ],
)
def test_no_part_of_an_awkward_credential_is_left(message):
    assert SECRET not in scrub(message.replace("§", SECRET))


@pytest.mark.parametrize(
    "message", ["password=§", "password: §", "x --password § y", '{"secret": "§"}', "a://u:§@h"]
)
@pytest.mark.parametrize("weak", ["swordfish", "1234", "correct-horse-battery"])
def test_a_weak_password_is_masked_too(message, weak):
    assert scrub(message.replace("§", weak)) == message.replace("§", "<secret>")


def real_errors():
    headers = {"Authorization": f"Token {SECRET}", "Cookie": f"sid={SECRET}"}
    url = f"https://u:{SECRET}@h/x?access_token={SECRET}"
    asked = aiohttp.RequestInfo(URL(url), "GET", CIMultiDictProxy(CIMultiDict(headers)), URL(url))
    yield aiohttp.ClientResponseError(asked, (), status=401)
    yield subprocess.TimeoutExpired(["curl", "-H", f"X-Api-Key: {SECRET}"], 1)
    yield subprocess.CalledProcessError(1, f"mysqldump -uroot -p{SECRET} shop")
    settings = pydantic.create_model("Settings", api_key=int, host=str)
    for fail in (
        httpx.Response(401, request=httpx.Request("GET", url)).raise_for_status,
        lambda: settings(api_key=SECRET, host="h"),
        lambda: settings(user="someone with a long name", api_key=1, password=SECRET),
    ):
        with pytest.raises((httpx.HTTPError, ValueError)) as raised:
            fail()
        yield raised.value


def test_real_errors_are_cleared():
    for error in real_errors():
        text = f"{error}\n{error!r}"
        assert SECRET in text and SECRET not in scrub(text), scrub(text)


@pytest.mark.parametrize("message", ORDINARY)
def test_ordinary_text_is_left_alone(message):
    assert scrub(message) == message


def test_identifiers_are_left_alone():
    dice = random.Random(1)
    for _ in range(500):
        id = dice.choice([uuid.UUID(int=dice.getrandbits(128)), dice.randbytes(20).hex()])
        name = dice.choice(["id", "key", "account", "account_key", "session_id", "etag", "order"])
        form = dice.choice(["{}={}", '"{}": "{}"', "{}: {}", "{} {}", "https://h/{}/{}", "--{} {}"])
        assert scrub(form.format(name, id)) == form.format(name, id)


def test_a_value_that_was_cut_short_does_not_take_the_next_step_with_it():
    for cut in ("abc…", "abc"):
        assert scrub(f'login(password="{cut}) failed. Try again.').endswith(") failed. Try again.")


def test_a_strict_display_also_masks_what_might_be_a_credential():
    text = f"https://h/s/abc {SECRET}{SECRET} key=abc"
    assert (scrub(text), scrub(text, strict=True)) == (
        text,
        "https://h/<secret> <secret> key=<secret>",
    )


@pytest.mark.parametrize(
    "piece",
    ["a", "token:", "password='", 'pwd=\\"', "://a:", "mysql ", "eyJ", "\\", "cookie: a", "?key=a"],
)
def test_a_large_hostile_error_is_read_to_its_end(piece):
    assert scrub(f"{piece * 30_000}\n\npassword={SECRET}").endswith("password=<secret>")


def test_the_credentials_of_a_process():
    url = f"postgresql://app:{SECRET}@db"
    env = {"DATABASE_URL": url, "SECRET_KEY_BASE": "a", "TOKEN_URL": "https://h", "PWD": "/srv"}
    assert in_settings(env.items()) == [url, "a"]
    arguments = ["--api-key", SECRET, f"--token={SECRET}2", url, "--sort-key", "created_at"]
    assert in_arguments(arguments) == [SECRET, f"{SECRET}2", url]
