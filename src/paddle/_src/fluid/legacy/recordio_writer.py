"""Writes batches as the RecordIO files that 2018's reader layers take."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np

from paddle._src.fluid.data.data_feeder import DataFeeder
from paddle._src.reader.types import Reader
from refluid.formats import recordio
from refluid.formats.folder import save_file
from refluid.formats.paths import StrPath
from refluid.formats.tensors import LoDArray

__all__ = ["convert_reader_to_recordio_file", "convert_reader_to_recordio_files"]


class RecordIOWriter:
    """Where scripts look for the compressors, as `core.RecordIOWriter.Compressor`."""

    Compressor = recordio.Compressor


def convert_reader_to_recordio_file(
    filename: StrPath,
    reader_creator: Reader,
    feeder: DataFeeder,
    compressor: recordio.Compressor = recordio.Compressor.Snappy,
    max_num_records: int = 1000,
    feed_order: Sequence[str] | None = None,
) -> int:
    """Store each batch as a record, and return how many. A failure leaves no part of a file."""
    order = feeder.feed_names if feed_order is None else feed_order
    if unknown := [name for name in order if name not in feeder.feed_names]:
        raise ValueError(f"feed_order has {unknown}, but the feeder has {feeder.feed_names}")
    written = 0

    def batches() -> Iterator[list[LoDArray]]:
        nonlocal written
        for feed in map(feeder.feed, reader_creator()):
            written += 1
            yield [(np.asarray(feed[name]), feed[name].value.lod) for name in order]

    save_file(
        filename, lambda file: recordio.write_batches(file, batches(), compressor, max_num_records)
    )
    return written


def convert_reader_to_recordio_files(
    filename: StrPath,
    batch_per_file: int,
    reader_creator: Reader,
    feeder: DataFeeder,
    compressor: recordio.Compressor = recordio.Compressor.Snappy,
    max_num_records: int = 1000,
    feed_order: Sequence[str] | None = None,
) -> int:
    """The same in files `name-00000.recordio` and so on. The last may have fewer batches."""
    if batch_per_file < 1:
        raise ValueError(f"batch_per_file must be at least 1, not {batch_per_file}")
    stem, suffix = os.path.splitext(filename)
    batches, written = iter(reader_creator()), 0
    for index, first in enumerate(batches):
        part = chain([first], islice(batches, batch_per_file - 1))
        path = f"{stem}-{index:05}{suffix}"
        written += convert_reader_to_recordio_file(
            path, part.__iter__, feeder, compressor, max_num_records, feed_order
        )
    return written
