"""One request of a client, and the way back to that client."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import msgspec
from msgspec import Raw, field

from handoffs.mcp import eras, wire
from handoffs.mcp.wire import ABSENT, Message

if TYPE_CHECKING:
    from handoffs.bridge.sessions import Session

KEY = "handoffs/key"
OUR_STATE = "handoffs:"  # begins a `requestState` that the bridge made
MAX_UNREAD = 10_000  # notifications for a client that has stopped reading


class Meta(msgspec.Struct, gc=False):
    version: Any = field(name=eras.VERSION_KEY, default=None)
    capabilities: Raw = field(name=eras.CAPABILITIES_KEY, default=ABSENT)
    client: Raw = field(name=eras.CLIENT_KEY, default=ABSENT)
    level: Any = field(name=eras.LEVEL_KEY, default=None)
    progress_token: Raw = field(name="progressToken", default=ABSENT)
    key: Any = field(name=KEY, default=None)
    traceparent: Any = None
    tracestate: Any = None


class Params(msgspec.Struct, rename="camel", gc=False):
    """The few parameters that the bridge looks at. The message keeps them all."""

    name: Any = None
    uri: Any = None
    arguments: Raw = ABSENT
    request_state: Any = None
    input_responses: Raw = ABSENT
    meta: Meta | None = field(name="_meta", default=None)


_decode_params = msgspec.json.Decoder(Params | None).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_NO_PARAMS, _NO_META = Params(), Meta()


def items_of(value: Raw | None) -> list[Raw]:
    """An array's items, still raw. Anything else has none."""
    try:
        return _decode_items(value) if value else []
    except msgspec.DecodeError:
        return []


class Refused(Exception):
    """The bridge itself turns a request down."""

    def __init__(self, code: int, message: str, status: int = 400, **more: Any) -> None:
        super().__init__(message)
        self.code, self.status, self.more = code, status, more

    def reply(self, id: int | str | None) -> Message:
        return wire.refusal(id, self.code, str(self), **self.more)


class Holder(Protocol):
    def left(self, request: Request) -> None:
        """The request is over: delivered, canceled, or cut off."""


class Request:
    session: Session | None = None  # None in the modern era
    holder: Holder | None = None
    reply: Message | None = None
    needs_receipt = False  # it matters whether its reply is written in full
    was_delivered = False
    was_canceled = False
    _news: asyncio.Future[None] | None = None

    def __init__(self, message: Message, client: str, headers: Mapping[str, str]) -> None:
        self.message, self.client, self.headers = message, client, headers
        self.method = message.method or ""
        try:
            self.params: Params = (message.params and _decode_params(message.params)) or _NO_PARAMS
        except msgspec.DecodeError as error:
            raise Refused(wire.INVALID_PARAMS, f"The parameters are malformed: {error}") from None
        self.meta = self.params.meta or _NO_META
        self.said: list[Message] = []  # what goes ahead of the reply, and has yet to be written

    @property
    def is_over(self) -> bool:
        return self.reply is not None or self.was_canceled

    @property
    def takes_stream(self) -> bool:
        accepted = self.headers.get("Accept", "")
        return "text/event-stream" in accepted and not self.is_over

    @property
    def round(self) -> tuple[Any, Raw] | None:
        """What it brings to a later round of an input-required exchange."""
        state, responses = self.params.request_state, self.params.input_responses
        return (state, responses) if state is not None or responses else None

    def refuse_our_state(self) -> None:
        """For a request that is about to begin a call, and so cannot be answering one."""
        state = self.params.request_state
        if isinstance(state, str) and state.startswith(OUR_STATE):
            message = "The call that asked for this input is over. Make the call again."
            raise Refused(wire.INVALID_PARAMS, message, 200)

    def push(self, message: Message) -> None:
        if self.takes_stream and len(self.said) < MAX_UNREAD:
            self.said.append(message)
            self._wake()

    def answer(self, reply: Message) -> None:
        """`reply` is in this request's era, and may carry any id."""
        if not self.is_over:
            self.reply = Message("2.0", self.message.id, None, ABSENT, reply.result, reply.error)
            self._wake()

    def tell(self, reply: Message) -> None:
        """Answer with a reply of either era."""
        self.answer(reply if self.session else eras.as_modern(reply, self.method))

    def cancel(self) -> None:
        self.reply, self.was_canceled = None, True
        self._wake()
        self.leave()

    def leave(self) -> None:
        holder, self.holder = self.holder, None
        if holder:
            holder.left(self)

    def news(self) -> asyncio.Future[None]:
        """Done when there is more to write, or it is over."""
        self._news = asyncio.get_running_loop().create_future()
        if self.said or self.is_over:
            self._news.set_result(None)
        return self._news

    def _wake(self) -> None:
        if self._news and not self._news.done():
            self._news.set_result(None)
