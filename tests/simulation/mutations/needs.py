"""What a seed must have for a guard to matter. Building a world costs little beside running it.

Each need is a function of a world that has not begun.
"""

from tests.simulation import nodes
from tests.simulation.world import World


def meets(seed, needs):
    if not needs:
        return True
    world = World(seed, trace=False)
    world.store.discard()
    return all(need(world) for need in needs)


def fault(*names):
    """Any of these may strike."""
    return lambda world: any(name in world.faults._chances for name in names)


def no_fault(*names):
    return lambda world: not fault(*names)(world)


def several_runs(world):
    return len(world.program.runs) > 1


def gate(world):
    return bool(world.program.capacity)


def has(match, at_least=1):
    """So many of the program's nodes match."""
    return lambda world: sum(map(match, walk(world.program.runs))) >= at_least


def node(type, inside=None, **fields):
    """Matches a node of this type, with a match for `inside` somewhere below it.

    Each field is a value, or a test of one. Those of an effect's `Kind` count as the node's own.
    """

    def has_field(it, name, wanted):
        value = getattr(it.kind if name in nodes.Kind._fields else it, name)
        return wanted(value) if callable(wanted) else value == wanted

    return lambda it: bool(
        isinstance(it, type)
        and all(has_field(it, *each) for each in fields.items())
        and (inside is None or any(map(inside, walk(_children(it)))))
    )


def write(**fields):
    return node(nodes.Write, **fields)


def walk(parts):
    for each in parts:
        yield each
        yield from walk(_children(each))


def _children(it):
    if hasattr(it, "body"):
        return [it.body]
    return getattr(it, "nodes", None) or getattr(it, "jobs", ())
