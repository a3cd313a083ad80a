"""Temporal's own settings for TLS and API keys."""

import asyncio
import contextlib
import ssl
import subprocess
import traceback

import pytest

import handoffs as hf

KEY = "hunter2hunter2"


@hf.flow
async def hello() -> str:
    return "hello"


async def relay(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)


async def test_a_run_goes_through_a_server_that_demands_a_certificate(
    cluster, temporal, monkeypatch, tmp_path
):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    words = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=ours "
        "-addext subjectAltName=DNS:ours.test -addext basicConstraints=CA:FALSE"
    )
    subprocess.run([*words.split(), "-out", certificate, "-keyout", key], check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.set_alpn_protocols(["h2"])
    tls.verify_mode = ssl.CERT_REQUIRED
    callers = set()

    async def terminate(reader, writer):
        callers.add(writer.get_extra_info("peercert")["subject"])
        behind, to_behind = await asyncio.open_connection("127.0.0.1", temporal.port)
        await asyncio.gather(relay(reader, to_behind), relay(behind, writer))

    for name, value in {
        "API_KEY": KEY,
        "TLS_SERVER_NAME": "ours.test",
        "TLS_SERVER_CA_CERT_PATH": certificate,
        "TLS_CLIENT_CERT_PATH": certificate,
        "TLS_CLIENT_KEY_PATH": key,
    }.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", str(value))
    with contextlib.closing(
        await asyncio.start_server(terminate, "127.0.0.1", ssl=tls, port=0)
    ) as server:
        cluster.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        runner = await cluster.runner("a", hello)
        assert (await cluster.run(hello)).value == "hello"

    assert callers == {((("commonName", "ours"),),)}
    assert (await runner.host.cluster.client()).api_key == KEY


@pytest.mark.parametrize(
    ("profile", "environment"),
    [
        (f'[profile.default]\napi_key = "{KEY}\n', {}),
        (f'[profile.default]\ntls = "{KEY}"\n', {}),
        ("", {"TLS_CLIENT_KEY_PATH": f"-----BEGIN PRIVATE KEY-----\n{KEY}"}),
        ("", {"GRPC_META_AUTHORIZATION": f"Bearer {KEY}\n"}),
    ],
)
async def test_a_mistake_in_the_settings_is_reported_without_the_key(
    temporal, monkeypatch, tmp_path, profile, environment
):
    (tmp_path / "temporal.toml").write_text(profile)
    for name, value in environment.items():
        monkeypatch.setenv(f"TEMPORAL_{name}", value)

    with pytest.raises(hf.UsageError, match="Temporal") as raised:
        async with asyncio.timeout(20), hf.Runtime(temporal=temporal.address) as runtime:
            await runtime.serve()

    assert KEY not in "".join(traceback.format_exception(raised.value))
