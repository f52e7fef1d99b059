import random

import pytest

from fuzz.targets import TARGETS


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        patch = rng.choice([rng.randbytes(1), b"\0", b"\xff" * 8, data[other : other + 8]])
        data[at : at + rng.choice([len(patch), len(patch), len(patch), 0, 16])] = patch
    return bytes(data)


@pytest.mark.filterwarnings("ignore:invalid .*escape")
@pytest.mark.parametrize("name", TARGETS)
def test_mutated_files_load_or_are_refused(name):
    target, seeds = TARGETS[name]
    rng = random.Random(0)
    for _ in range(100 if name == "marker" else 400):
        target(mutated(rng.choice(seeds), rng))
