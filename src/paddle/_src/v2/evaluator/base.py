"""What all evaluators are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable, as_list
from paddle._src.v2.config_base import Layer, layers_in, named
from refluid.core.values import Ragged


@dataclass(frozen=True)
class Evaluator:
    """Three stages lead from layers to metrics.

    read: from a Lowering and the inputs, the variables to fetch.
    tally: from those of one batch, what must be kept.
    report: from some batches' tallies, each metric by the suffix of its name.
    needs: the layers that a network must have for this to be reported.
    reads_gradients: whether `read` must wait until the gradients have variables.
    """

    name: str
    inputs: list[Layer]
    needs: list[Layer]
    read: Callable[..., Sequence[Variable]]
    tally: Callable[..., Any]
    report: Callable[[Sequence[Any]], dict[str, Any]]
    reads_gradients: bool = False


def add_evaluator(
    kind: str,
    name: str | None,
    inputs: Sequence[Any],
    read: Callable[..., Sequence[Variable]],
    tally: Callable[..., Any],
    report: Callable[[Sequence[Any]], dict[str, Any]],
    reads_gradients: bool = False,
) -> None:
    """Attach an evaluator to its first input. A missing weight is left out of `inputs`."""
    layers = layers_in([x for each in inputs for x in as_list(each)], kind)
    name = named(name, f"{kind}_evaluator")
    layers[0].evaluators.append(
        Evaluator(name, layers, layers, read, tally, report, reads_gradients)
    )


def array(fetched: Ragged) -> np.ndarray:
    return fetched.rows.numpy(force=True)


def ratio(part: Any, whole: Any, otherwise: float = 0.0) -> Any:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), otherwise)
