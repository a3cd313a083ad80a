"""A stdio MCP server that misbehaves on request.

Flags: legacy, modern (one era only), deaf (ignores unknown methods), touchy (exits at them),
held (reads nothing until the file `go` exists), broken (exits while the file `broken` exists),
stubborn (ignores SIGTERM, and outlives its input by a minute),
quick (for benchmarks: prints no banner, logs only its start, and answers calls in order).

Tools: echo and notes read, note writes, and crash writes and then exits with code 37. A `text` that
starts with "slow" is answered once the file `answer` exists. One that is a key of JUNK prints junk.
"""

import json
import os
import signal
import sys
import threading
import time

FLAGS = sys.argv[1:]
VERSION = "io.modelcontextprotocol/protocolVersion"
QUICK = "quick" in FLAGS
INFO = {"name": "faulty", "version": "1"}
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
JUNK = {
    "junk line": b"Server ready!\n",
    "junk json": b'{"level": "info"}\n42\nnull\n',
    "junk bytes": b"\xff\xfe caf\xe9\n",
    "junk partial": b"working... ",
}
TEXT = {"type": "string"}
PROPERTIES = {"text": TEXT, "error": TEXT, "from": TEXT, "times": {"type": "integer", "default": 1}}
TOOLS = [
    {
        "name": name,
        "description": f"The tool {name}.",
        "inputSchema": {"type": "object", "properties": PROPERTIES, "required": required},
        "annotations": {"readOnlyHint": name in ("echo", "notes"), "idempotentHint": True},
    }
    for name, required in {"echo": ["text"], "notes": [], "note": ["text"], "crash": []}.items()
]
FIRST_PAGE = {"tools": TOOLS[:2], "nextCursor": "2"}
lock = threading.Lock()


def event(kind, detail=""):
    with open("events", "a") as file:
        file.write(f"{kind} {detail}\n")


def emit(data):
    with lock:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    emit(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def reply(id, meta, result, **if_modern):
    if VERSION in meta:
        result = {**result, **if_modern, "resultType": "complete"}
    send(id=id, result=result)


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def call(id, name, arguments, meta):
    text = arguments.get("text", "")
    if name in ("note", "crash") and text != "refused" and not QUICK:
        event("write", text)
    if name == "crash":
        print("fatal: disk on fire", os.environ.get("API_KEY", ""), file=sys.stderr, flush=True)
        os._exit(37)
    if name == "notes":
        with open("events") as file:
            text = "".join(line for line in file if line.startswith("write"))
    if "progressToken" in meta:
        progress = {"progressToken": meta["progressToken"], "progress": 1, "message": text}
        send(method="notifications/progress", params=progress)
        while text == "slow busy" and not os.path.exists("answer"):
            time.sleep(0.05)
            send(method="notifications/progress", params=progress)
    if text == "slow questions":
        send(id="first", method="roots/list")
        wait_for("more")
        send(id="second", method="roots/list")
        send(id="third", method="ping")  # its answer shows that the second has been read
    if text.startswith("slow"):
        wait_for("answer")
    if text == "ask":
        send(id="question", method="roots/list")
    if text == "key":
        text = os.environ["API_KEY"]
    if text in JUNK:
        emit(JUNK[text])
    content = [{"type": "text", "text": arguments.get("error", text * arguments.get("times", 1))}]
    reply(id, meta, {"content": content, "isError": "error" in arguments})


if "stubborn" in FLAGS:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
event("start", os.getpid())
if "broken" in FLAGS and os.path.exists("broken"):
    sys.exit("no database")
if "held" in FLAGS:
    wait_for("go")
if not QUICK:
    emit(JUNK["junk line"] + JUNK["junk partial"])
for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    meta = params.get("_meta", {})
    if not QUICK:
        event(method or "answered", json.dumps(message.get("result", params)))
    if id is None or method is None:
        continue
    if ("legacy" if VERSION in meta else "modern") in FLAGS:
        if "touchy" in FLAGS:
            sys.exit("expected initialize")
        if "deaf" not in FLAGS:
            send(id=id, error={"code": -32601, "message": "Method not found"})
    elif method == "initialize":
        version = params["protocolVersion"] if QUICK else "2024-11-05"
        hello = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": INFO}
        send(id=id, result=hello)
    elif method == "server/discover":
        hello = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        reply(id, meta, hello, _meta={"io.modelcontextprotocol/serverInfo": INFO}, **UNCACHED)
    elif method == "tools/list":
        page = {"tools": TOOLS[2:]} if "cursor" in params else FIRST_PAGE
        reply(id, meta, page, **UNCACHED)
    elif method == "tools/call":
        work = id, params["name"], params.get("arguments", {}), meta
        call(*work) if QUICK else threading.Thread(target=call, args=work, daemon=True).start()
    elif method == "subscriptions/listen":
        tag = {"_meta": {"io.modelcontextprotocol/subscriptionId": id}}
        send(method="notifications/subscriptions/acknowledged", params=tag)
        send(method="notifications/cancelled", params={"requestId": id})
    else:
        reply(id, meta, {})
if "stubborn" in FLAGS:
    time.sleep(60)
