"""Documents that parallel workers read, add an entry to, and write back whole."""

import json
from collections import defaultdict

# How a list of entries is written in each shape. The runtime compares readings by their shape.
SHAPES = {
    "list": list,
    "rows": lambda entries: [{"name": each, "on": True} for each in entries],
    "dict": lambda entries: dict.fromkeys(entries, True),
    "text": json.dumps,
}


def entries_in(content):
    if isinstance(content, str):
        return json.loads(content)
    return [each["name"] if isinstance(each, dict) else each for each in content]


class Documents:
    def __init__(self, world):
        self._world = world
        self.entries = defaultdict(lambda: list(world.program.first_entries))

    async def read(self, process, name):
        content = SHAPES[self._world.program.shape](self.entries[name])
        await self._world.destination.answer_a_read(process)
        return content

    def replace(self, request):
        name, entries = request.document
        self._world.invariants.replacing(request, self.entries[name], entries)
        self.entries[name] = entries
