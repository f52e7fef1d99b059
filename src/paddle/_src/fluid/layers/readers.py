"""Reader variables, from which a program takes a batch each time that it runs."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from paddle._src.fluid.data.batch_source import BatchSource, batches_of_samples
from paddle._src.fluid.execution.executor import global_scope
from paddle._src.fluid.framework import Variable, default_main_program, unique_name
from paddle._src.fluid.layers.arguments import check_kind, check_type
from paddle._src.fluid.layers.spellings import accepts_2018
from paddle._src.reader.types import Reader
from refluid.errors import Unsupported
from refluid.ir import VarSpec, VarType

__all__ = ["py_reader", "create_py_reader_by_data", "double_buffer", "read_file"]


class ReaderVariable(Variable):
    """A variable of the main program, each read of which gives a tensor for each of `reads`."""

    def __init__(self, name: str, reads: Sequence[VarSpec], source: BatchSource) -> None:
        block = default_main_program().global_block()
        super().__init__(block, VarType.READER, name, persistable=True, stop_gradient=True)
        self.ir.reads, self.ir.source = tuple(reads), source
        # Scripts may look for it in the scope, which must not keep its thread alive.
        global_scope().var(name).get_tensor().assign(weakref.proxy(source))

    @property
    def queue(self) -> BatchSource:
        """What a script may `push` batches into, in place of giving a generator."""
        self.ir.source.exposed = True
        return self.ir.source

    def start(self) -> None:
        """Begin a pass. The run after its last batch raises `core.EOFException`."""
        self.ir.source.start()

    def reset(self) -> None:
        """End the pass."""
        self.ir.source.reset()

    def decorate_batch_generator(self, reader: Reader) -> None:
        """Read from a generator of batches: an array or a LoDTensor for each variable."""
        self.ir.source.reader = reader

    def decorate_sample_list_generator(self, reader: Reader) -> None:
        """Read from a generator of lists of samples."""
        specs = list(map(_with_batch_axis, self.ir.reads))
        names = [f"field {index}" for index in range(len(specs))]
        self.ir.source.reader = batches_of_samples(reader, names, specs)

    decorate_tensor_provider = decorate_batch_generator
    decorate_paddle_reader = decorate_sample_list_generator


def _with_batch_axis(spec: VarSpec) -> VarSpec:
    return spec if min(spec.shape, default=0) < 0 else replace(spec, shape=(-1, *spec.shape))


def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int | None]],
    dtypes: Sequence[Any],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> ReaderVariable:
    """A reader that keeps batches of a Python generator ready. `read_file` gives its variables.

    Give it the generator by `decorate_paddle_reader` or `decorate_tensor_provider`. For each epoch
    call `start()`, run without a feed until `EOFException`, and call `reset()`.

    Args:
        capacity: How many batches to keep ready.
        shapes: The shape of each field of a batch, with -1 for a free size.
        dtypes: The type of each.
        lod_levels: The LoD level of each, by default 0.
        name: A prefix for the names of the variables that it creates.
        use_double_buffer: Upload the next batch to a GPU while it works on the present one.

    >>> reader = layers.py_reader(4, [[-1, 8], [-1, 1]], ["float32", "int64"])
    >>> [each.shape for each in layers.read_file(reader)]
    [(-1, 8), (-1, 1)]
    """
    specs = declared_reads(shapes, dtypes, lod_levels)
    return _fed_by_python(capacity, specs, name, use_double_buffer)


def declared_reads(
    shapes: Sequence[Sequence[int | None]], dtypes: Sequence[Any], lod_levels: Sequence[int] | None
) -> list[VarSpec]:
    """What a reader gives, from the three lists that reader layers take."""
    levels = lod_levels or [0] * len(shapes)
    if not len(shapes) == len(dtypes) == len(levels):
        raise ValueError("shapes, dtypes and lod_levels must have the same length")
    return [
        VarSpec(tuple(-1 if size is None else int(size) for size in shape), VarType.of(dtype), n)
        for shape, dtype, n in zip(shapes, dtypes, levels)
    ]


def create_py_reader_by_data(
    capacity: int,
    feed_list: list[Variable],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> ReaderVariable:
    """A `py_reader` of tensors like the variables in `feed_list`.

    The other arguments are as in `py_reader`.
    """
    check_type("create_py_reader_by_data", "feed_list", feed_list, list)
    return _fed_by_python(capacity, [var.spec for var in feed_list], name, use_double_buffer)


def _fed_by_python(
    capacity: int, reads: list[VarSpec], name: str | None, buffered: bool
) -> ReaderVariable:
    if name is None:
        name = unique_name.generate("double_buffer" if buffered else "create_py_reader")
    else:
        name += "_double_buffer" if buffered else "_reader"
    return ReaderVariable(name, reads, BatchSource(len(reads), capacity, double_buffer=buffered))


def double_buffer(reader: Variable, place: Any = None, name: str | None = None) -> ReaderVariable:
    """The same `reader` under another name, which uploads its next batch to a GPU ahead of time.

    `place` has no effect: the batches go where the program runs.
    """
    check_kind("double_buffer", "reader", reader, VarType.READER)
    name = name or unique_name.generate("create_double_buffer_reader")
    if reader.ir.source:
        reader.ir.source.double_buffer = True
    return ReaderVariable(name, reader.ir.reads, reader.ir.source)


@accepts_2018(renamed={"file_obj": "reader"})
def read_file(reader: Variable) -> Any:
    """The variables that hold a reader's next batch: a list, unless there is only one.

    Args:
        reader: A reader variable, such as `py_reader` returns.
    """
    check_kind("read_file", "reader", reader, VarType.READER)
    block, prefix = default_main_program().current_block(), unique_name.generate("read_file")
    outputs = [
        block.create_var(
            name=unique_name.generate(f"{prefix}.tmp"),
            shape=spec.shape,
            dtype=spec.dtype,
            lod_level=spec.lod_level,
            stop_gradient=True,
        )
        for spec in reader.ir.reads
    ]
    append_read(reader, outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def append_read(reader: Variable, outputs: Sequence[Variable], drop_last: bool = True) -> None:
    """Make each run of the main program fill `outputs` from the reader."""
    block = default_main_program().current_block()
    if block.idx:
        raise Unsupported("a reader cannot be read inside a loop or a branch: read it before")
    if not block.has_var(reader.name):
        reader = ReaderVariable(reader.name, reader.ir.reads, reader.ir.source)
    block.append_op("read", {"Reader": reader}, {"Out": list(outputs)}, {"drop_last": drop_last})
