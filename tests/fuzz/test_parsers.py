"""The fuzzer's targets on seeded inputs. `make fuzz` searches further."""

import random

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_keeps_its_promises_on_damaged_samples(name):
    check, samples, words = TARGETS[name]
    for seed in range(2000):
        dice = random.Random(seed)
        text = dice.choice(samples)
        for _ in range(dice.randrange(5)):
            at = dice.randrange(len(text) + 1)
            text = text[:at] + dice.choice(words) + text[at + dice.choice([0, 0, 1, 4]) :]
        check(text.encode())
