"""A stdio MCP server with the awkward habits of real ones. It logs to the file `events`.

Flags: legacy, modern (one era only), serial (reads nothing while it works on a call),
broken (exits while the file `broken` exists). Like version 1 of the Python SDK, it answers a
canceled call with an error at once, and its work goes on.

The tool `written` reads. Every other writes its `text`, and takes these arguments too:
    before, after  seconds to work before and after the write
    hold           answer once the file `answer` exists
    asks           a method to ask a legacy client first
    rounds         ask a modern client for input this often, and write in each round but the first
    fails          answer with an error, having written
    says, result   a line to print first, and the result, both verbatim
"""

import json
import os
import queue
import sys
import threading
import time

FLAGS = sys.argv[1:]
VERSION = "io.modelcontextprotocol/protocolVersion"
TOOLS = [
    {"name": name, "inputSchema": {}, "annotations": {"readOnlyHint": name == "written"}}
    for name in ("plain", "keyed", "approved", "checked", "written")
]
lock, answers, unanswered = threading.Lock(), queue.Queue(), set()


def event(kind, detail=""):
    with open("events", "a") as file:
        file.write(f"{kind} {detail}\n")


def emit(line):
    with lock:
        print(line, flush=True)


def reply(id, json_text, member="result"):
    if id in unanswered:
        unanswered.discard(id)
        emit(f'{{"jsonrpc": "2.0", "id": {id}, "{member}": {json_text}}}')


def call(id, params):
    given, round = params.get("arguments", {}), int(params.get("requestState", 0))
    text = given.get("text", "")
    if "says" in given:
        emit(given["says"])
    if "asks" in given:
        emit(json.dumps({"jsonrpc": "2.0", "id": "asked", "method": given["asks"]}))
        event("answered", json.dumps(answers.get()))
    time.sleep(given.get("before", 0))
    if params["name"] == "written":
        with open("events") as file:
            text = text if f"write {text}\n" in file else "nothing"
    elif round or "rounds" not in given:
        event("write", text)
    time.sleep(given.get("after", 0))
    while given.get("hold") and (round or "rounds" not in given) and not os.path.exists("answer"):
        time.sleep(0.01)
    result = {"content": [{"type": "text", "text": text}], "isError": "fails" in given}
    if round < given.get("rounds", 0):
        result = {"resultType": "input_required", "requestState": str(round + 1)}
        result["inputRequests"] = {"roots": {"method": "roots/list"}}
    reply(id, given.get("result") or json.dumps(result))


event("start", os.getpid())
if "broken" in FLAGS and os.path.exists("broken"):
    sys.exit("no database")
for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    event(method)
    if method is None:
        answers.put(message)
    elif method == "notifications/cancelled":
        reply(params["requestId"], '{"code": 0, "message": "Request cancelled"}', "error")
    if id is None or method is None:
        continue
    unanswered.add(id)
    if ("legacy" if VERSION in params.get("_meta", {}) else "modern") in FLAGS:
        reply(id, '{"code": -32601, "message": "Method not found"}', "error")
    elif method == "tools/call" and "serial" in FLAGS:
        call(id, params)
    elif method == "tools/call":
        threading.Thread(target=call, args=(id, params), daemon=True).start()
    elif method != "subscriptions/listen":
        hello = {"protocolVersion": "2025-11-25", "supportedVersions": ["2026-07-28"]}
        reply(id, json.dumps({**hello, "capabilities": {"tools": {}}, "tools": TOOLS}))
