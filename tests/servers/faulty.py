"""A stdio MCP server that misbehaves on request.

Flags: legacy, modern (one era only), deaf (ignores unknown methods), touchy (exits at them),
held (reads nothing until the file `go` exists), broken (exits while the file `broken` exists).
"""

import json
import os
import sys
import threading
import time

FLAGS = sys.argv[1:]
VERSION = "io.modelcontextprotocol/protocolVersion"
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
lock = threading.Lock()


def event(kind, detail=""):
    with open("events", "a") as file:
        file.write(f"{kind} {detail}\n")


def send(**message):
    with lock:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)


def call(id, name, arguments, meta):
    text = arguments.get("text", "")
    if name in ("note", "crash") and text != "refused":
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
    if text.startswith("slow"):
        wait_for("answer")
    if text == "ask":
        send(id="question", method="roots/list")
    if text == "key":
        text = os.environ["API_KEY"]
    content = [{"type": "text", "text": arguments.get("error", text)}]
    send(id=id, result={"content": content, "isError": "error" in arguments})


event("start", os.getpid())
if "broken" in FLAGS and os.path.exists("broken"):
    sys.exit("no database")
if "held" in FLAGS:
    wait_for("go")
print("Server ready!\nworking... ", end="", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    meta = params.get("_meta", {})
    event(method or "answered", json.dumps(message.get("result", params)))
    if id is None or method is None:
        continue
    if ("legacy" if VERSION in meta else "modern") in FLAGS:
        if "touchy" in FLAGS:
            sys.exit("expected initialize")
        if "deaf" not in FLAGS:
            send(id=id, error={"code": -32601, "message": "Method not found"})
    elif method == "initialize":
        send(id=id, result={"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}})
    elif method == "server/discover":
        send(id=id, result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
    elif method == "tools/list":
        page = {"tools": TOOLS[2:]} if params else {"tools": TOOLS[:2], "nextCursor": "2"}
        send(id=id, result=page)
    elif method == "tools/call":
        work = id, params["name"], params["arguments"], meta
        threading.Thread(target=call, args=work, daemon=True).start()
    elif method == "subscriptions/listen":
        tag = {"_meta": {"io.modelcontextprotocol/subscriptionId": id}}
        send(method="notifications/subscriptions/acknowledged", params=tag)
        send(method="notifications/cancelled", params={"requestId": id})
    else:
        send(id=id, result={})
