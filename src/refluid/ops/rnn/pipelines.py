"""What the `make_pipelines` pass calls. Only a backend has pipelines: the references decline."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from refluid.core.primitive import Primitive, operator
from refluid.core.shapes import opaque
from refluid.core.values import Ragged
from refluid.ir import VarSpec


class FrozenLayer(NamedTuple):
    """A call of an operator that has a stage rule."""

    op: Primitive
    # For each slot: the VarSpec of the rows, or the position of a weight, or None, or a list.
    inputs: Sequence[Any]
    attrs: Mapping[str, Any]


@operator("Weights -> Out", infer=opaque, no_grad=True, internal=True)
def make_pipeline(weights: list[Tensor], *, layers: Sequence[FrozenLayer]) -> Any:
    """What runs the layers back to back, or None."""
    return None


@operator(
    "X, Pipeline -> Out", infer=lambda *, result: result, lod_from="X", no_grad=True, internal=True
)
def run_pipeline(x: Ragged, pipeline: Any, *, result: VarSpec) -> Tensor | None:
    """The last layer's rows, or None."""
    return None


@operator("Result ->", infer=lambda: None, internal=True)
def if_declined(result: Any) -> bool:
    """Whether the body, which has the pipeline's layers one by one, must run."""
    return result is None
