"""One pass of a program over a data set, with its reports."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.data.datasets import DatasetBase
from paddle._src.fluid.framework import Program, Variable, name_of
from paddle._src.reader.prefetch import Prefetcher

_BATCHES_AHEAD = 64


class FetchHandler:
    """A subclass's `handler` gets the variables of `var_dict`, by key, every `period_secs`."""

    def __init__(
        self, var_dict: Mapping[str, Variable] | None = None, period_secs: float = 60
    ) -> None:
        if var_dict is None:
            raise AssertionError("a FetchHandler needs a var_dict")
        self.var_dict = var_dict
        self.period_secs = period_secs

    def handler(self, res_dict: Mapping[str, np.ndarray]) -> None:
        print(*(f"{key}[0]: {value[0]}" for key, value in res_dict.items()))


def run_pass(
    run: Callable[[dict[str, Any], list[str]], list[Any]],
    program: Program,
    dataset: DatasetBase,
    printed: Sequence[tuple[str, Variable | str]],
    print_period: int,
    handler: FetchHandler | None,
) -> None:
    """Call `run` with each batch's feed and the fetches. `printed` has labels and variables."""
    names, declared = [var.name for var in dataset._variables], program.global_block().vars
    watched = {key: var for key, var in handler.var_dict.items() if var} if handler else {}
    fetches = [*(name_of(var) for _, var in printed), *map(name_of, watched.values())]
    handled_at = time.monotonic()
    with Prefetcher(dataset._batches(), _BATCHES_AHEAD) as batches:
        for step, batch in enumerate(batches, 1):
            values = run(
                {name: each for name, each in zip(names, batch) if name in declared}, fetches
            )
            if printed and step % print_period == 0:
                for (label, _), value in zip(printed, values):
                    print(f"{label}: {value}", flush=True)
            if handler and time.monotonic() - handled_at >= handler.period_secs:
                handler.handler(dict(zip(watched, values[len(printed) :])))
                handled_at = time.monotonic()
