import random

import pytest

from fuzz.targets import TARGETS, parse_program
from paddle2_samples import SAMPLES
from refluid.formats.paddle2.rewriter import RULES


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


ODD_VALUES = [
    0,
    -1,
    2**31 - 1,
    2**63 - 1,
    -(2**63),
    1e30,
    float("inf"),
    float("nan"),
    True,
    "",
    "x",
]


def test_paddle_2_operators_with_odd_attributes_load_or_are_refused():
    """Changed bytes rarely leave a message whole, so these change its values."""
    rng = random.Random(0)
    for _ in range(1500):
        sample = rng.choice(SAMPLES)
        attrs = dict(sample.attrs)
        for name in rng.sample(list(attrs), min(len(attrs), 2)):
            value = rng.choice(ODD_VALUES)
            attrs[name] = rng.choice([value, [value] * rng.randrange(4), attrs[name]])
        op_type = rng.choice([sample.type, sample.type, rng.choice(list(RULES))])
        parse_program(sample._replace(type=op_type, attrs=attrs).message().SerializeToString())
