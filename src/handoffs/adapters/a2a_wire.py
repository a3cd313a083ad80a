"""Talking to one A2A server through a2a-sdk. Only plain data and masked text come back."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, TypedDict

import httpx
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.helpers import new_data_part
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from handoffs.adapters.outside import Settings, opened
from handoffs.core.effects import NotApplied
from handoffs.core.errors import UsageError
from handoffs.core.payloads import encode
from handoffs.core.secrets import Secrets
from handoffs.runtime import tracing
from handoffs.runtime.faults import describe, http_status, retry_after
from handoffs.runtime.runs import Run

MAX_REPLY_BYTES = 32 * 2**20
TASKS_SEARCHED = 1000
_PAGE = 50
_CONNECT_S = 10.0
_READ_S = 30.0

# The protocol's ways to turn a message down. After any other error, a task may have begun.
# That includes invalid parameters, by which the SDK's server also reports its agent's slips.
_REFUSALS = (
    errors.ContentTypeNotSupportedError,
    errors.ExtensionSupportRequiredError,
    errors.InvalidRequestError,
    errors.JSONParseError,
    errors.MethodNotFoundError,
    errors.VersionNotSupportedError,
)
# Of an answer, these say that its task is gone or has ended. A message that opens a task gets them
# only from the agent's own code.
_REFUSALS_OF_AN_ANSWER = (errors.TaskNotFoundError, errors.UnsupportedOperationError)
_REFUSING_STATUSES = (401, 403, 404, 405, 413, 415, 429)
_FAILED = ("failed", "rejected", "canceled")
_ENDED = ("completed", *_FAILED)

_tls = functools.cache(httpx.create_ssl_context)


class Seen(TypedDict):
    """A task at one moment. `at` and `message` tell one status from the next."""

    state: str
    at: int
    message: str
    said: str  # in its status
    text: str  # its answer, once it is completed
    data: str  # the same answer as JSON, if it has data parts
    files: list[str]


class RemoteError(Exception):
    """An error with no credential in it, which still says when to come back."""

    status_code: int | None = None
    retry_after: float | None = None


class Refused(RemoteError, NotApplied):
    """The message did not get there, or was turned down."""


class Server:
    def __init__(self, url: str, headers: Settings, origins: Iterable[str]) -> None:
        self.url, self._headers = url, headers
        self._origins = {_origin(each) for each in (url, *origins)}
        self._card: types.AgentCard | None = None

    @contextlib.asynccontextmanager
    async def session(self, run: Run, read_s: float | None = _READ_S) -> AsyncIterator[Session]:
        """Raises `RemoteError`, and `Refused` if no message can have been taken."""
        session, secrets = None, run.secrets
        try:
            headers, secrets = opened(run, self._headers)
            async with httpx.AsyncClient(
                headers={"Accept-Encoding": "identity", **tracing.carrier(), **headers},
                timeout=httpx.Timeout(read_s, connect=_CONNECT_S),
                verify=_tls(),
                event_hooks={"response": [_bound]},
            ) as http:
                self._card = card = self._card or await self._read_card(http)
                config = ClientConfig(
                    streaming=False,
                    polling=True,
                    httpx_client=http,
                    supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
                )
                session = Session(ClientFactory(config).create(card), card, secrets)
                yield session
        except Exception as error:
            self._card = None  # it may have moved
            beneath = error.__cause__ or error
            if session and isinstance(error, _REFUSALS_OF_AN_ANSWER):
                refused = session.is_answering
            else:
                refused = (
                    session is None
                    or isinstance(error, _REFUSALS)
                    or isinstance(beneath, httpx.ConnectError | httpx.ConnectTimeout)
                    or http_status(beneath) in _REFUSING_STATUSES
                )
            masked = (Refused if refused else RemoteError)(describe(error, secrets))
            masked.status_code = http_status(beneath)
            masked.retry_after = retry_after(beneath, run.clock.now())
            raise masked from (
                ConnectionError() if isinstance(beneath, httpx.TransportError) else None
            )

    async def _read_card(self, http: httpx.AsyncClient) -> types.AgentCard:
        """A card may name any address, and our credentials would follow it there."""
        card = await A2ACardResolver(http, self.url).get_agent_card(
            http_kwargs={"timeout": _READ_S}
        )
        named = [each for each in card.supported_interfaces if each.protocol_binding != "GRPC"]
        trusted = [each for each in named if _origin(each.url) in self._origins]
        if named and not trusted:
            raise UsageError(f"Its card points to {named[0].url}. Allow that with `origins=`")
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(trusted)
        return card


def _origin(address: str) -> tuple[str, str, int | None]:
    with contextlib.suppress(httpx.InvalidURL, TypeError):
        url = httpx.URL(address)
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query):
            return url.scheme, url.host, url.port
    raise UsageError(
        "An A2A address is http(s)://HOST/PATH, with no query. Credentials go in `headers=`."
    )


class _Bounded(httpx.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                raise ValueError(f"its reply is over {MAX_REPLY_BYTES} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _bound(response: httpx.Response) -> None:
    response.stream = _Bounded(response.stream)


class Session:
    is_answering = False

    def __init__(self, client: Client, card: types.AgentCard, secrets: Secrets) -> None:
        self._client, self._card, self._secrets = client, card, secrets

    async def send(self, message_id: str, inputs: dict[str, Any], task: str = "") -> str | Seen:
        """The id of the task, or the answer if that is here: a server need not keep it."""
        named, self.is_answering = dict(inputs), bool(task)
        parts = [types.Part(text=named.pop("prompt"))] if type(named.get("prompt")) is str else []
        if named or not parts:
            data = new_data_part(named)
            # A data part holds every number as a double, which would change a long id.
            fits = MessageToDict(data.data) == named
            takes_data = "application/json" in self._card.default_input_modes
            parts.append(data if fits and takes_data else types.Part(text=encode(named).decode()))
        message = types.Message(
            message_id=message_id, task_id=task, role=types.Role.ROLE_USER, parts=parts
        )
        request = types.SendMessageRequest(message=message)
        (reply,) = [each async for each in self._client.send_message(request)]
        if reply.HasField("task"):
            seen = self._seen(reply.task)
            return seen if seen["state"] in _ENDED else reply.task.id
        done = types.TaskStatus(state=types.TaskState.TASK_STATE_COMPLETED, message=reply.message)
        return self._seen(types.Task(status=done))

    async def find(self, message_id: str, task: str = "") -> str | None:
        """The task that has this message in its history. None proves nothing."""
        async for each in self._tasks(task):
            if any(message.message_id == message_id for message in each.history):
                return each.id
        return None

    async def _tasks(self, id: str) -> AsyncIterator[types.Task]:
        if id:
            yield await self._client.get_task(types.GetTaskRequest(id=id))
            return
        # Not by a context id of ours, which a server may refuse, nor by its clock against ours.
        request = types.ListTasksRequest(page_size=_PAGE)
        for _ in range(TASKS_SEARCHED // _PAGE):
            page = await self._client.list_tasks(request)
            for task in page.tasks:
                yield task
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def read(self, task: str) -> Seen:
        request = types.GetTaskRequest(id=task, history_length=0)
        return self._seen(await self._client.get_task(request))

    async def cancel(self, task: str) -> None:
        try:
            await self._client.cancel_task(types.CancelTaskRequest(id=task))
        except errors.TaskNotCancelableError:
            if (await self.read(task))["state"] not in _FAILED:
                raise

    def _seen(self, task: types.Task) -> Seen:
        status, withhold = task.status, self._secrets.withhold
        state = types.TaskState.Name(status.state).removeprefix("TASK_STATE_").lower()
        groups = [each.parts for each in task.artifacts] or [status.message.parts]
        groups = groups if state == "completed" else []
        parts = [part for group in groups for part in group]
        data = [MessageToDict(part.data) for part in parts if part.HasField("data")]
        said = _text(status.message.parts)
        return Seen(
            state=state,
            at=status.timestamp.ToNanoseconds(),
            message=withhold(status.message.message_id),
            said=self._secrets.scrub(said) if state in _FAILED else withhold(said),
            text=withhold("\n".join(filter(None, map(_text, groups)))),
            data=withhold(encode(data[0] if len(data) == 1 else data).decode()) if data else "",
            files=[withhold(part.filename) or "a file" for part in parts if part.HasField("raw")],
        )


def _text(parts: Sequence[types.Part]) -> str:
    """Neighbouring text parts are the chunks of one text. Any other part gets a line."""
    lines = []
    for is_text, group in itertools.groupby(parts, lambda part: part.HasField("text")):
        if is_text:
            lines.append("".join(part.text for part in group))
        else:
            lines += [_json(part) if part.HasField("data") else part.url for part in group]
    return "\n".join(filter(None, lines))


def _json(part: types.Part) -> str:
    return encode(MessageToDict(part.data)).decode()
