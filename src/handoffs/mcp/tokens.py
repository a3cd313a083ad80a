"""A remote server's credentials: the headers that carry them, and keeping them out of all else."""

from __future__ import annotations

import asyncio
import base64
import collections
import contextlib
import math
import re
import time
from typing import Any

from yarl import URL

from handoffs.core.credentials import in_settings, without_scheme
from handoffs.core.payloads import decode
from handoffs.core.secrets import Secrets
from handoffs.mcp.entries import RemoteEntry, TokenCommand
from handoffs.mcp.errors import NotSent
from handoffs.runtime.children import Child

COMMAND_S = 25.0  # under a call's own time-out, so that the caller hears this cause
_OUTPUT_BYTES = 2**16
_RENEW_AT, _USE_UNTIL = 0.75, 0.95  # of a token's life
_SHORTEST_LIFE_S = 1.0
_PAUSE_S = 5.0  # after a failure, while the last token is still good
_REMEMBERED = 64
_TOKEN = re.compile(r"[!-~]+")


class Credentials:
    """One for all the connections to a server, so that they share each run of its command."""

    def __init__(self, entry: RemoteEntry) -> None:
        self._entry = entry
        self._headers = dict(entry.headers)
        self._token, self._renew_at, self._good_until = "", 0.0, 0.0
        self._renewal: asyncio.Task[str] | None = None
        self._issued: collections.deque[str] = collections.deque(maxlen=_REMEMBERED)
        url = URL(entry.url)
        if isinstance(entry.token, str):
            self._headers["Authorization"] = f"Bearer {without_scheme(entry.token)}"
        elif (url.user or url.password) and "authorization" not in map(str.lower, entry.headers):
            pair = f"{url.user or ''}:{url.password or ''}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        named = [*self._headers.items(), *url.query.items()]
        self._fixed = list(map(without_scheme, in_settings(named)))
        self._fixed.append(url.password or url.user or "")
        self.secrets = Secrets(known=self._fixed)
        # Any of these may be a credential too, but would be an ordinary word in a result.
        self._suspects = [url.raw_path_qs, *url.parts, *(without_scheme(it) for _, it in named)]

    async def headers(self) -> dict[str, str]:
        """Raises `NotSent` if its command fails."""
        command = self._entry.token
        if not isinstance(command, TokenCommand):
            return self._headers
        now, token = time.time(), self._token  # by the wall, since a laptop sleeps
        is_due = now >= min(self._renew_at, self._good_until)
        if self._renewal is None or (is_due and self._renewal.done()):
            self._renewal = asyncio.create_task(self._renew(command))
            self._renewal.add_done_callback(lambda task: task.cancelled() or task.exception())
        if now >= self._good_until:
            token = await asyncio.shield(self._renewal)
        return self._headers | {"Authorization": f"Bearer {token}"}

    def refused(self, authorization: str | None) -> bool:
        """The server turned this header down. Returns whether another can be had."""
        if authorization == f"Bearer {self._token}":
            self._good_until = 0.0
        return isinstance(self._entry.token, TokenCommand)

    def quoted(self, text: str) -> str:
        """For the text of an error, which may echo any part of the request."""
        return self.secrets.including(self._suspects).scrub(text)

    async def _renew(self, command: TokenCommand) -> str:
        self._renew_at, began = time.time() + _PAUSE_S, time.time()
        token, stated_s = _read(await self._output(command))
        if not _TOKEN.fullmatch(token):
            raise self._failed("printed more than a token" if token else "printed no token")
        life_s = max(min(stated_s, default=command.lifetime), _SHORTEST_LIFE_S)
        self._renew_at, self._good_until = began + life_s * _RENEW_AT, began + life_s * _USE_UNTIL
        if token != self._token:
            self._issued.append(token)
            self.secrets.known = Secrets(known=[*self._fixed, *self._issued]).known
        self._token = token
        return token

    async def _output(self, command: TokenCommand) -> str:
        entry, output = command.entry, bytearray()
        try:
            child = await Child.start(
                [entry.command, *entry.args],
                on_stdout=lambda data: output.extend(data[: _OUTPUT_BYTES + 1 - len(output)]),
                env=entry.environment,
                cwd=entry.cwd or None,
            )
        except (OSError, ValueError) as error:
            raise self._failed(f"did not start ({error})") from None
        try:
            child.close_stdin()
            async with asyncio.timeout(COMMAND_S):
                await child.wait()
        except TimeoutError:
            raise self._failed(f"did not finish in {COMMAND_S:g} s") from None
        finally:
            child.stop()
        text = output.decode("utf-8-sig", errors="replace").strip()
        if child.exit_code:
            printed = Secrets(known=[_read(text)[0], *text.split(), *entry.credentials])
            raise self._failed(f"failed with {printed.withhold(child.cause)}")
        if len(output) > _OUTPUT_BYTES:
            raise self._failed("printed more than a token")
        return text

    def _failed(self, how: str) -> NotSent:
        how = self.secrets.scrub(how)
        return NotSent(f"its token command {how}. Run it yourself to put that right")


def _read(output: str) -> tuple[str, list[float]]:
    """The token, and each lifetime that it or the JSON around it states."""
    given = _object_in(output.encode())
    if output.startswith("{"):
        found = given.get("access_token") or given.get("accessToken") or given.get("token")
        output = found if isinstance(found, str) else ""
    token, lives_s = without_scheme(output), []
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
        lives_s.append(float(given["expires_in"]))
    with contextlib.suppress(KeyError, TypeError, ValueError, OverflowError):
        _, claims, _ = token.split(".")
        lives_s.append(_object_in(base64.urlsafe_b64decode(claims + "=="))["exp"] - time.time())
    return token, list(filter(math.isfinite, lives_s))


def _object_in(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := decode(data), dict):
            return found
    return {}
