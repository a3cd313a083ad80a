"""A stdio MCP server, of the revision 2026-07-28, whose replies are as large as it is asked."""

import json
import sys

UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
TOOLS = [
    {
        "name": name,
        "inputSchema": {"type": "object", "properties": {"size": {}, "value": {}}},
        "annotations": {"readOnlyHint": name != "write"},
    }
    for name in ("fill", "nest", "take", "write", "hold", "ask")
]
held = []


def reply(id, result, raw=""):
    """`raw` takes the place of the text RAW."""
    line = json.dumps({"jsonrpc": "2.0", "id": id, "result": {"resultType": "complete", **result}})
    print(line.replace('"RAW"', raw), flush=True)


def call(id, name, size, state):
    done = {"content": [{"type": "text", "text": "done"}]}
    if name == "fill":
        reply(id, {"content": [{"type": "text", "text": "RAW"}]}, f'"{"x" * size}"')
    elif name == "nest":
        reply(id, done | {"_meta": {"deep": "RAW"}}, "[" * (size - 3) + "]" * (size - 3))
    elif name == "ask" and int(state) < size:
        reply(id, {"resultType": "input_required", "requestState": str(int(state) + 1)})
    elif name == "hold":
        held.append(id)
        for each in held if len(held) == size else ():
            reply(each, done)
    else:
        reply(id, done)


for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method == "server/discover":
        offered = {"tools": {}, "resources": {"subscribe": True}}
        reply(id, {"supportedVersions": ["2026-07-28"], "capabilities": offered, **UNCACHED})
    elif method == "tools/list":
        reply(id, {"tools": TOOLS, **UNCACHED})
    elif method == "tools/call":
        call(id, params["name"], params["arguments"].get("size"), params.get("requestState", 0))
    elif method == "subscriptions/listen":
        tagged = params | {"_meta": {"io.modelcontextprotocol/subscriptionId": id}}
        acknowledgement = {"method": "notifications/subscriptions/acknowledged", "params": tagged}
        print(json.dumps({"jsonrpc": "2.0", **acknowledgement}), flush=True)
    elif id is not None:
        reply(id, {})
