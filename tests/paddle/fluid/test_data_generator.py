import io

import numpy as np
import pytest

from paddle.fluid.incubate.data_generator import (
    MultiSlotDataGenerator,
    MultiSlotStringDataGenerator,
)


def convert(*samples, base=MultiSlotDataGenerator):
    class Generator(base):
        def generate_sample(self, line):
            return lambda: samples

    Generator().run_from_memory()


def test_lines_are_converted_a_batch_at_a_time(monkeypatch, capsys):
    class Padding(MultiSlotDataGenerator):
        def generate_sample(self, line):
            return lambda: [[int(word) for word in line.split()] or None]

        def generate_batch(self, samples):
            width = max(map(len, samples))
            return lambda: [[("ids", ids + [0] * (width - len(ids)))] for ids in samples]

    monkeypatch.setattr("sys.stdin", io.StringIO("7\n\n8 9\n6\n"))
    generator = Padding()
    generator.set_batch(2)
    generator.run_from_stdin()
    assert capsys.readouterr().out == "2 7 0\n2 8 9\n1 6\n"


def test_numbers_and_strings(capsys):
    convert([("a", [1, 2**63]), ("b", [0.5])], zip("ab", [np.int64([3]), np.float32([0.25])]))
    convert([("a", ["08", "17"]), ("b", [])], base=MultiSlotStringDataGenerator)
    assert capsys.readouterr().out == "2 1 9223372036854775808 1 0.5\n1 3 1 0.25\n2 08 17 0\n"


@pytest.mark.parametrize(
    ("sample", "cause"),
    [
        ([("b", [1])], "the first had"),
        ([("a", [])], "is empty"),
        ([("a", ["1"])], "not an int"),
        ([("a", "12")], "one string"),
        ([("a", 1)], "must be"),
    ],
)
def test_a_bad_sample_is_refused(sample, cause):
    with pytest.raises(ValueError, match=cause):
        convert([("a", [1])], sample)
