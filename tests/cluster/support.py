import handoffs as hf


def note(what):
    """Log something, with the runner on which it happened."""
    deps = hf.current().deps
    deps.world.log.append((what, deps.name))


async def held():
    """Wait until the test lets go."""
    await hf.current().deps.world.go.wait()


async def held_through_cancels():
    while not hf.current().deps.world.go.is_set():
        try:
            await held()
        except BaseException:
            continue
