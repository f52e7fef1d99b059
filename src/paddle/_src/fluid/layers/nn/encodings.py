"""Layers that mix a fixed signal into their input."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked

__all__ = ["add_position_encoding", "label_smooth"]


@checked(label=WIDE_FLOATS)
def label_smooth(
    label: Variable,
    prior_dist: Variable | None = None,
    epsilon: float = 0.1,
    dtype: Any = "float32",
    name: str | None = None,
) -> Variable:
    """Soften one-hot labels: `(1 - epsilon) * label + epsilon * prior_dist`.

    Args:
        label: Distributions, [..., classes].
        prior_dist: [1, classes], by default uniform.
        epsilon: The prior's share, from 0 to 1.
        dtype: Not used: the result has the label's type.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     label = layers.assign(np.float32([[0, 1]]))
    ...     print(layers.label_smooth(label, epsilon=0.5).numpy())
    [[0.25 0.75]]
    """
    if not 0 <= epsilon <= 1:
        raise ValueError(f"label_smooth: epsilon must be from 0 to 1, not {epsilon}")
    smoothed = emit("label_smooth", name, X=label, PriorDist=prior_dist, epsilon=epsilon)
    label.stop_gradient = True
    return smoothed


@checked(input=WIDE_FLOATS)
def add_position_encoding(
    input: Variable, alpha: float, beta: float, name: str | None = None
) -> Variable:
    """`alpha * input + beta * signal`, where the signal tells the positions apart.

    Its first half is `sin(position / 10000 ** e)` and its second the cosine, with e rising evenly
    from 0 to 1 along each.

    Args:
        input: Sequences [steps, width], or a padded batch [N, steps, width]. The width is even.

    >>> y = layers.add_position_encoding(layers.zeros([1, 1, 4], "float32"), 1.0, 1.0)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[[0.0, 0.0, 1.0, 1.0]]]
    """
    return emit("add_position_encoding", name, X=input, alpha=alpha, beta=beta)
