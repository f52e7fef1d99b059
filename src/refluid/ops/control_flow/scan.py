"""A loop over time steps as one operator, whose body a backend runs without Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from refluid.core.primitive import Tag, operator
from refluid.core.values import Ragged
from refluid.ir import VarSpec
from refluid.ops.control_flow.rank_tables import RankTable
from refluid.ops.state.command_buffers import Segment

# Nodes as a function, from groups of values to their results.
Nodes = Callable[..., list[Ragged]]


@dataclass(eq=False, repr=False)
class Step:
    """One iteration, on any number of rows.

    Its segment takes the step's rows of each input, the states, the right factors of its matmuls
    and what else all rows share. It gives the new states, then the step's rows of each output.
    """

    segment: Segment
    inputs: int
    states: int
    weights: int
    # From the cell's weights and shared values to its own.
    before: Nodes
    # What a backend has recorded, by the number of rows.
    recordings: dict[Any, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Pullback:
    """The backward pass: a loop for the gradients of the states, and the rest on all rows at once.

    `step` takes the inputs and the outputs of the forward one, then the gradients of the `seeded`
    results. Its states are the gradients of the `carried` ones.
    """

    step: Step
    seeded: Sequence[int]
    carried: Sequence[int]
    # From the inputs and the outputs of `step`, and what its `before` takes, to other gradients.
    after: Nodes
    # Whose those are, as positions among the operator's tensors.
    sources: Sequence[int]
    # A forward step for the tape: from the operator's tensors to the new states and the results.
    taped_step: Nodes


@dataclass(eq=False, repr=False)
class Cell:
    # Of the operator's tensors, as a step sees them.
    specs: Sequence[VarSpec]
    step: Step
    # For each result, which of the step's outputs it is. The others are kept for the pullback.
    results: Sequence[int]
    pullback: Pullback | None
    reverse: bool
    # The loop as the program has it, with its tensor arrays.
    loop: Nodes


@operator(
    "X, Initial, Weights, Shared, RankTable -> Out",
    infer=lambda *, specs: specs,
    no_grad=["RankTable"],
    weights=["Weights"],
    tags={Tag.CALL, Tag.PER_RUN},
    internal=True,
)
def scan_cell(
    inputs: list[Ragged],
    initial: list[Ragged],
    weights: list[Ragged],
    shared: list[Ragged],
    table: RankTable | None,
    *,
    cell: Cell,
    specs: Any,
) -> list[Ragged]:
    """Run a cell along the sequences of a rank table, or without one along the first axis."""
    return cell.loop([*inputs, *initial, *weights, *shared], [(table, ())] if table else [])
