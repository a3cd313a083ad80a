"""The HTTP server: it checks each request, picks the script's entry and sends it."""

import contextlib
import json
import re
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.providers.anthropic_messages import Messages
from tests.providers.api import MIDWAY, Reply, Request, Usage, Violation
from tests.providers.entries import KEY, Call, Drop, Ending, Error, Raw, Slow, Unfinished
from tests.providers.gemini import Gemini
from tests.providers.openai_chat import Chat
from tests.providers.openai_responses import Responses

POLL_S = 0.01
BETWEEN_EVENTS_S = 0.001


class ScriptError(Exception):
    """The script has no answer to this request."""


class Stream(NamedTuple):
    """The events that come before and after the point where a stream can stall.

    With None for `rest`, the connection closes there.
    """

    first: list
    rest: list | None
    headers: dict | None = None


class Provider:
    """A scripted model behind OpenAI's two APIs, Anthropic's and Google's.

    An entry of a script is a text, a `Call`, a list of those, a Pydantic model (the typed answer),
    an HTTP status, an `Ending`, `Error`, `Drop`, `Unfinished`, `Slow` or `Raw`, or a function of
    the `Request` that returns an entry. A request that breaks its API's rules gets a 400 and uses
    no entry.
    """

    def __init__(self):
        self.requests = []
        self.thinks = False  # replies carry signed reasoning, which has to come back
        self.counts_tokens = False  # usage follows the request's size, and Anthropic caches
        self.billed_input = 0  # in uncached input tokens
        self._scripts, self._queue = {}, None
        self._apis = [Chat(), Responses(), Messages(), Gemini()]
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._server = Server(("127.0.0.1", 0), Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(POLL_S,), daemon=True).start()

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *entries, model=None):
        """Answer by the number of assistant turns so far. The last entry repeats."""
        self._scripts[model], self._queue = entries, None

    def play(self, *entries):
        """Answer each request with the next entry, until `script` or `play` is called again."""
        self._queue = list(entries)

    def told(self):
        """The tool results in the last request."""
        return self.requests[-1].results

    @property
    def violations(self):
        return [each.violation for each in self.requests if each.violation]

    def _answer(self, api, request):
        """The `Raw`, `Stream` or `Drop` to send, and the events that hold it back."""
        holds = []
        try:
            with self._lock:
                self._admit(api, request)
                entry = self._next_entry(request)
            # Outside the lock, because a script's function may wait for another request.
            while callable(entry) or isinstance(entry, Slow):
                if isinstance(entry, Slow):
                    holds.append(entry.until)
                entry = entry(request) if callable(entry) else entry.entry
            with self._lock:
                return self._render(api, request, entry), holds
        except Violation as violation:
            return Raw(400, api.error(400, str(violation), **violation.details)), []
        except ScriptError as error:
            return Raw(400, api.error(400, str(error))), []
        except Exception:
            # A 400, since clients would retry a 500 or a closed connection and hide the cause.
            return Raw(400, api.error(400, f"The script failed. {traceback.format_exc()}")), []

    def _admit(self, api, request):
        try:
            try:
                api.read(request)
                api.check(request, self.thinks)
            except (AttributeError, LookupError, TypeError) as error:
                raise Violation(f"The request is not in this API's form: {error!r}") from error
        except Violation as violation:
            request.violation = str(violation)
            raise
        finally:
            self.requests.append(request)

    def _next_entry(self, request):
        if self._queue is not None:
            if not self._queue:
                raise ScriptError(f"The script has run out at request {len(self.requests)}.")
            return self._queue.pop(0)
        script = self._scripts.get(request.model) or self._scripts.get(None)
        if not script:
            raise ScriptError(f"There is no script for the model {request.model!r}.")
        return script[min(request.turn, len(script) - 1)]

    def _render(self, api, request, entry):
        match entry:
            case Raw():
                return entry
            case int():
                return Raw(entry, api.error(entry, f"Not now, {KEY}."))
            case Error():
                return self._render_error(api, request, entry)
            case Drop():
                return Stream(self._half_a_reply(api, request), None) if request.streamed else entry
            case Unfinished():
                whole = self._render(api, request, entry.entry)
                return Stream(whole.first, []) if request.streamed else Drop()
        reply = self._reply(api, request, entry)
        if not request.streamed:
            return Raw(200, api.reply(request, reply))
        events = list(api.stream(request, reply))
        middle = events.index(MIDWAY) if MIDWAY in events else len(events) - 1
        return Stream(events[:middle], [each for each in events[middle:] if each is not MIDWAY])

    def _render_error(self, api, request, entry):
        status, error, headers = api.scripted_error(request, entry)
        if entry.where == "status":
            return Raw(status, error, headers)
        if entry.where not in ("body", "stream"):
            raise ScriptError(f"An error cannot be in {entry.where!r}.")
        if not request.streamed:
            return Raw(200, api.error_in_body(request, error), headers)
        first = self._half_a_reply(api, request) if entry.where == "stream" else []
        return Stream(first, api.error_in_stream(request, error, first), headers)

    def _half_a_reply(self, api, request):
        return self._render(api, request, "Half of a reply").first

    def _reply(self, api, request, entry):
        ending, said = entry if isinstance(entry, Ending) else (None, entry)
        if ending not in (None, *api.endings):
            raise ScriptError(f"The {api.name} API has no ending {ending!r}.")
        if ending == "malformed":
            said = Call(request.tools[0] if request.tools else "tool", '{"half": ')
        elif ending == "empty":
            said = []
        parts = [part_for(request, each) for each in (said if isinstance(said, list) else [said])]
        usage = api.count(request) if self.counts_tokens else Usage()
        if ending == "cut_off" and request.max_tokens:
            usage.output = request.max_tokens
        self.billed_input += usage.billed_input
        return Reply(parts, ending, usage, thinks=self.thinks and bool(parts))

    def _wait(self, events):
        """Wait until all the events are set. False if the provider closed first."""
        for event in events:
            while not event.wait(POLL_S):
                if self._closed.is_set():
                    return False
        return True


def part_for(request, said):
    """A text or a call. A typed answer is a call of the answer tool, if one is offered."""
    if isinstance(said, str | Call):
        return said
    if not hasattr(said, "model_dump_json"):
        raise ScriptError(f"A script cannot hold {said!r}.")
    answer = said.model_dump_json(by_alias=True)
    kind = type(said).__name__
    offered = [name for name in request.tools if name.startswith("final_") or name == kind]
    # A union of answers has one tool for each type, named after it.
    offered.sort(key=lambda name: not name.endswith(kind))
    return Call(offered[0], answer) if offered else answer


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # for chunks
    disable_nagle_algorithm = True

    def handle(self):
        # One request for each connection, so that no idle one outlives the provider.
        with contextlib.suppress(ConnectionError):
            self.handle_one_request()

    def do_POST(self):
        provider = self.server.provider
        size = int(self.headers.get("Content-Length", 0))
        data = self.rfile.read(size)
        if len(data) < size:
            return  # the client gave up
        api = next((each for each in provider._apis if re.search(each.path, self.path)), None)
        if api is None:
            self._send_json(Raw(404, {"error": {"message": f"No API is at {self.path}."}}))
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(api.name, self.path, json.loads(data), headers)
        answer, holds = provider._answer(api, request)
        if isinstance(answer, Stream):
            self._send_stream(api, answer, holds)
        elif provider._wait(holds) and isinstance(answer, Raw):
            self._send_json(answer)

    def _send_json(self, raw):
        data = json.dumps(raw.body).encode()
        usual = {"content-type": "application/json", "content-length": len(data)}
        self._send_head(raw.status, usual, raw.headers)
        self.wfile.write(data)

    def _send_stream(self, api, stream, holds):
        usual = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self._send_head(200, usual, stream.headers)
        self._send_events(api, stream.first)
        if self.server.provider._wait(holds) and stream.rest is not None:
            self._send_events(api, stream.rest)
            self._send_chunk(b"")

    def _send_head(self, status, usual, more):
        self.send_response(status)
        more = {name.lower(): value for name, value in (more or {}).items()}
        for name, value in (usual | more | {"connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send_events(self, api, events):
        for event in events:
            self._send_chunk(api.frame(event).encode())
            self.server.provider._closed.wait(BETWEEN_EVENTS_S)

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, *args):
        pass
