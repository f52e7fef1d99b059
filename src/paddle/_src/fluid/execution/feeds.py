"""Gathers what one run is fed: the script's own feed, and a batch from each of its readers."""

import warnings
from typing import Any, NamedTuple

import torch

from paddle._src.fluid.data.batch_source import BatchSource
from paddle._src.fluid.framework import Program, name_of
from refluid.errors import EOFException, near_match
from refluid.ir import ProgramDesc

Feed = dict[str, Any]


class Read(NamedTuple):
    source: BatchSource
    names: list[str]
    drop_last: bool


def known_feeds(program: Program, feed: Any) -> Feed:
    """A feed by name, without the names that the program lacks."""
    if isinstance(feed, list | tuple) and len(feed) == 1:
        (feed,) = feed
    if not isinstance(feed, dict | None):
        raise TypeError(f"feed must be a dict from names to arrays, not {type(feed).__name__}")
    declared = program.global_block().vars
    if not feed or feed.keys() <= declared.keys():
        return feed or {}
    named = {name_of(key): value for key, value in feed.items()}
    for name in named.keys() - declared.keys():
        hint = near_match(name, declared)
        warnings.warn(f"the feed {name!r} is not in the program.{hint}", stacklevel=3)
    return {name: value for name, value in named.items() if name in declared}


def reads_of(program: ProgramDesc) -> list[Read]:
    """The program's reads. Those of a loaded model have no source, and must be fed instead."""
    block = program.blocks[0]
    return [
        Read(source, op.output_names, op.attrs.get("drop_last", True))
        for op in block.ops
        if op.type == "read"
        for name in op.input_names
        if name in block.vars and (source := block.vars[name].source)
    ]


def with_batches(feeds: list[Feed], reads: list[Read], devices: list[torch.device]) -> list[Feed]:
    """Each place's feed with a batch from each reader. The last batches may serve fewer places."""
    for source, names, drop_last in reads:
        if source.running or not feeds[0].keys() >= set(names):
            batches = source.take(len(feeds), devices)
            if len(batches) < (len(feeds) if drop_last else 1):
                raise EOFException("the reader has no more batches: reset() it")
            feeds = [feed | dict(zip(names, batch)) for feed, batch in zip(feeds, batches)]
    return feeds
