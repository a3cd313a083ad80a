"""Each seed has its own mix of faults, which stop after a while."""

LEASE_S = 0.8
SETTLE_S = 0.3
TIMEOUT_S = 0.4
GRACE_S = 0.4

# The chance at each opportunity, in a seed that has this fault at all.
CHANCES = {
    "crash": 0.025,
    "pause": 0.02,
    "shutdown": 0.005,
    "clock jump": 0.01,
    "commit fails": 0.03,
    "commit's answer lost": 0.03,
    "commit is slow": 0.06,
    "store read fails": 0.005,
    "request refused": 0.15,
    "request lost": 0.2,
    "request late": 0.25,
    "work left behind": 0.35,
    "reply lost": 0.25,
    "reply late": 0.2,
    "read fails": 0.15,
    "read hangs": 0.05,
    "read-back lags": 0.3,
    "push-back": 0.4,
    "resolved twice": 0.5,
    "code changes": 0.5,
    "cancel": 0.15,
    "double approval": 0.4,
    "denial": 0.15,
    "approval taken back": 0.3,
}


class Faults:
    def __init__(self, world):
        self._world, random = world, world.random
        share = random.choice((0.3, 0.5, 0.8))
        self._chances = {name: p for name, p in CHANCES.items() if random.random() < share}
        self._left = random.randint(2, 12)
        self.until_s = random.uniform(1, 4)

    def strikes(self, name, where="", weight=1):
        chance, world = self._chances.get(name), self._world
        if not chance or not self._left or world.scheduler.now > self.until_s:
            return False
        if world.random.random() >= chance * weight:
            return False
        self._left -= 1
        world.count("fault", name, where)
        return True
