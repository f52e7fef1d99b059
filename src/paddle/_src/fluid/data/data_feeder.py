"""Turns lists of samples into the tensors that a program is fed."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from paddle._src.fluid.framework import Program, Variable, default_main_program, name_of
from paddle._src.reader.types import Reader
from refluid.errors import FeedError
from refluid.ir import Level, LoD, VarSpec, VarType
from refluid.runtime import LoDTensor
from refluid.runtime.places import CUDAPlace, cpu_places, cuda_places

Feed = dict[str, LoDTensor]


class DataFeeder:
    """Makes a feed from samples, each of which has one field for each variable in `feed_list`.

    Args:
        feed_list: The variables, or their names.
        place: Its kind decides how many places `feed_parallel` and `decorate_reader` serve.
        program: Where names are looked up, by default in the main program.

    >>> words = fluid.data("words", [None, 1], "int64", lod_level=1)
    >>> feed = fluid.DataFeeder([words], fluid.CPUPlace()).feed([([4, 5],), ([6],)])
    >>> feed["words"].lod()
    [[0, 2, 3]]
    """

    def __init__(
        self, feed_list: Iterable[Variable | str], place: Any, program: Program | None = None
    ) -> None:
        block = (program or default_main_program()).global_block()
        variables = [v if isinstance(v, Variable) else block.var(name_of(v)) for v in feed_list]
        self.feed_names = [var.name for var in variables]
        self.feed_dtypes = [var.dtype for var in variables]
        self.feed_shapes = [var.shape for var in variables]
        self.feed_lod_level = [var.lod_level for var in variables]
        self.place = place

    def feed(self, iterable: Iterable[Sequence[Any]]) -> Feed:
        """One batch, in the declared dtypes and shapes. Nested lists become sequences."""
        specs = map(VarSpec, self.feed_shapes, self.feed_dtypes, self.feed_lod_level)
        return dict(zip(self.feed_names, as_batch(iterable, self.feed_names, specs)))

    def feed_parallel(
        self, iterable: Sequence[Iterable[Any]], num_places: int | None = None
    ) -> Iterator[Feed]:
        """A feed for each place, from a batch for each."""
        count = self._place_count(num_places)
        if len(iterable) != count:
            raise ValueError(f"feed_parallel got {len(iterable)} batches for {count} places")
        yield from map(self.feed, iterable)

    def decorate_reader(
        self,
        reader: Reader,
        multi_devices: bool,
        num_places: int | None = None,
        drop_last: bool = True,
    ) -> Reader:
        """A reader of feeds, or with `multi_devices` of lists with a feed for each place."""

        def feeds() -> Iterator[Feed]:
            return map(self.feed, reader())

        def listed_feeds() -> Iterator[list[Feed]]:
            count, group = self._place_count(num_places), []
            for feed in feeds():
                group.append(feed)
                if len(group) == count:
                    yield group
                    group = []
            if group and not drop_last:
                raise ValueError(f"{len(group)} batches are left for {count} places: use drop_last")

        return listed_feeds if multi_devices else feeds

    def _place_count(self, given: int | None) -> int:
        if given is not None:
            return int(given)
        return len(cuda_places() if isinstance(self.place, CUDAPlace) else cpu_places())


def as_batch(
    samples: Iterable[Sequence[Any]], names: Sequence[str], specs: Iterable[VarSpec]
) -> list[LoDTensor]:
    """A tensor for each field of the samples. Only NumPy works here, as forked readers call it."""
    samples = list(samples)
    for count in set(map(len, samples)) - {len(names)}:
        raise AssertionError(f"a sample has {count} fields, but the feed list is {list(names)}")
    columns = zip(*samples) if samples else [()] * len(names)
    return list(map(_as_tensor, columns, names, specs))


def _as_tensor(column: Sequence[Any], name: str, spec: VarSpec) -> LoDTensor:
    try:
        levels = []
        for depth in range(1, spec.lod_level + 1):
            levels.append(Level.from_lengths(list(map(len, column))))
            column = _flattened(column, innermost=depth == spec.lod_level)
        array = np.array(column, dtype=spec.dtype.numpy, order="C")
        if spec.shape and array.ndim != spec.rank and sum(size < 0 for size in spec.shape) < 2:
            array = array.reshape(spec.shape)
    except (TypeError, ValueError, OverflowError) as error:
        raise FeedError(f"the samples do not fit {name!r}, which is {spec}: {error}") from None
    return LoDTensor.wrap(torch.from_numpy(array), LoD(levels))


def _flattened(sequences: Sequence[Any], innermost: bool) -> Any:
    if innermost and set(map(type, sequences)) == {np.ndarray}:
        return np.concatenate([each for each in sequences if len(each)] or [[]])
    return list(chain.from_iterable(sequences))


def convert_dtype(dtype: Any) -> str:
    """The name of an element type, such as 'float32'."""
    return VarType.of(dtype).numpy.name


def check_type(
    input: Any, input_name: str, expected_type: Any, op_name: str, extra_message: str = ""
) -> None:
    """Raise TypeError unless a layer's argument has one of the expected Python types."""
    if not isinstance(input, expected_type):
        found = f"must be {expected_type}, not {type(input)}"
        raise TypeError(f"{op_name}: {input_name} {found}. {extra_message}".strip())


def check_dtype(
    input_dtype: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Raise TypeError unless an element type is among the expected names."""
    if (name := convert_dtype(input_dtype)) not in expected_dtype:
        found = f"must hold one of {expected_dtype}, not {name}"
        raise TypeError(f"{op_name}: {input_name} {found}. {extra_message}".strip())


def check_variable_and_dtype(
    input: Any,
    input_name: str,
    expected_dtype: Collection[str],
    op_name: str,
    extra_message: str = "",
) -> None:
    """Raise TypeError unless a layer's argument is a Variable of an expected element type."""
    check_type(input, input_name, Variable, op_name, extra_message)
    check_dtype(input.dtype, input_name, expected_dtype, op_name, extra_message)
