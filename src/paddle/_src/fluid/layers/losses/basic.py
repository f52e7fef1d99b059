"""Losses."""

from typing import Any

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.emit import emit
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.mode import may_fuse
from paddle._src.fluid.layers.arguments import FLOATS, INTEGERS, WIDE_FLOATS, checked
from paddle._src.fluid.layers.math.reductions import reduce_mean, reduce_sum
from paddle._src.fluid.layers.spellings import accepts_2018
from refluid.core.interpreter import bind
from refluid.ops.nn.softmax import softmax_loss

__all__ = [
    "bpr_loss",
    "cross_entropy",
    "dice_loss",
    "huber_loss",
    "kldiv_loss",
    "log_loss",
    "margin_rank_loss",
    "mse_loss",
    "rank_loss",
    "sigmoid_cross_entropy_with_logits",
    "smooth_l1",
    "softmax_with_cross_entropy",
    "square_error_cost",
]


@accepts_2018()
@checked(input=FLOATS)
def cross_entropy(
    input: Variable, label: Variable, soft_label: bool = False, ignore_index: int = -100
) -> Variable:
    """The cross entropy of probabilities: `-log(input[label])`.

    For logits, use `softmax_with_cross_entropy`.

    Args:
        input: Probabilities, [..., classes].
        label: int64 class ids, [..., 1].
        soft_label: `label` holds distributions shaped like `input`, and the loss is `-sum(label *
            log(input))`.
        ignore_index: A class id whose rows cost 0.

    Returns:
        [..., 1], with the LoD of `input`.

    >>> with fluid.dygraph.guard():
    ...     p = layers.assign(np.float32([[0.5, 0.5]]))
    ...     label = layers.assign(np.int64([[1]]))
    ...     print(layers.cross_entropy(p, label).numpy().round(3))
    [[0.693]]
    """
    if soft_label:
        return emit("cross_entropy", X=input, Label=label, soft_label=True)
    return emit("cross_entropy2", X=input, Label=label, ignore_index=ignore_index)


def softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Variable | tuple[Variable, Variable]:
    """The cross entropy of logits: `logsumexp(logits) - logits[label]`.

    Args:
        logits: Scores, with the classes along `axis`.
        label: int64 class ids, shaped like `logits` but with size 1 along `axis`.
        soft_label: `label` holds distributions shaped like `logits`, and the loss is `-sum(label *
            log(softmax(logits)))`.
        ignore_index: A class id whose places cost 0.
        numeric_stable_mode: Has no effect: the stable form is always used.
        return_softmax: Return the pair of the loss and the probabilities.
        axis: The axis of classes. The loss has size 1 along it.

    >>> with fluid.dygraph.guard():
    ...     logits = layers.assign(np.float32([[3, 3]]))
    ...     label = layers.assign(np.int64([[0]]))
    ...     print(layers.softmax_with_cross_entropy(logits, label).numpy().round(3))
    [[0.693]]
    """
    options: dict[str, Any] = {"soft_label": soft_label, "ignore_index": ignore_index, "axis": axis}
    if may_fuse() and not return_softmax:
        return bind(softmax_loss, logits, label, name="softmax_with_cross_entropy", **options)
    layer = LayerHelper("softmax_with_cross_entropy")
    softmax, loss = layer.emit(layer.layer_type, Logits=logits, Label=label, **options)
    return (loss, softmax) if return_softmax else loss


@accepts_2018()
@checked(input=WIDE_FLOATS, label=WIDE_FLOATS)
def square_error_cost(input: Variable, label: Variable) -> Variable:
    """(input - label) ** 2, value by value.

    Args:
        input: Predictions. The result has their shape: nothing is summed or halved.
        label: Targets of the same shape.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([1, 5]))
    ...     label = layers.assign(np.float32([2, 2]))
    ...     print(layers.square_error_cost(x, label).numpy())
    [1. 9.]
    """
    layer = LayerHelper("square_error_cost")
    return layer.emit("square", X=layer.emit("elementwise_sub", X=input, Y=label))


@checked(input=WIDE_FLOATS, label=WIDE_FLOATS)
def mse_loss(input: Variable, label: Variable) -> Variable:
    """The mean of `(input - label) ** 2`, with shape [1].

    >>> y = layers.mse_loss(layers.assign(np.float32([1, 3])), layers.zeros([2], "float32"))
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [5.0]
    """
    return reduce_mean(square_error_cost(input, label))


@accepts_2018("x label name")
@checked(x=FLOATS)
def sigmoid_cross_entropy_with_logits(
    x: Variable,
    label: Variable,
    ignore_index: int = -100,
    name: str | None = None,
    normalize: bool = False,
) -> Variable:
    """The binary cross entropy of each logit: `log(1 + exp(x)) - label * x`.

    Args:
        x: Logits. The result has their shape.
        label: Targets from 0 to 1, with the shape and type of `x`.
        ignore_index: A target whose places cost 0.
        name: A prefix for the names of the variables that it creates.
        normalize: Divide by the number of targets that are not ignored.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[0, 0]]))
    ...     label = layers.assign(np.float32([[1, -100]]))
    ...     print(layers.sigmoid_cross_entropy_with_logits(x, label).numpy().round(3))
    [[0.693 0.   ]]
    """
    op_type = "sigmoid_cross_entropy_with_logits"
    return emit(op_type, name, X=x, Label=label, ignore_index=ignore_index, normalize=normalize)


@checked(input=WIDE_FLOATS, label=WIDE_FLOATS)
def log_loss(
    input: Variable, label: Variable, epsilon: float = 0.0001, name: str | None = None
) -> Variable:
    """The binary cross entropy of probabilities.

        -label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)

    Args:
        input: Probabilities, [N, 1]. The result has this shape.
        label: Float targets, [N, 1].
        epsilon: Keeps the logarithms finite.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     p = layers.assign(np.float32([[0.5]]))
    ...     label = layers.assign(np.float32([[1]]))
    ...     print(layers.log_loss(p, label).numpy().round(3))
    [[0.693]]
    """
    return emit("log_loss", name, Predicted=input, Labels=label, epsilon=epsilon)


@checked(x=WIDE_FLOATS, y=WIDE_FLOATS)
def smooth_l1(
    x: Variable,
    y: Variable,
    inside_weight: Variable | None = None,
    outside_weight: Variable | None = None,
    sigma: float | None = None,
) -> Variable:
    """Each row's sum of a loss that is quadratic near zero, and linear beyond.

        d = inside_weight * (x - y)
        loss = (sigma * d) ** 2 / 2 if abs(d) < 1 / sigma ** 2 else abs(d) - 0.5 / sigma ** 2

    Args:
        x: Predictions, [N, ...].
        y: Targets of the same shape.
        inside_weight: Factors of the differences, of the same shape.
        outside_weight: Factors of the losses, given together with `inside_weight`.
        sigma: By default 1.

    Returns:
        [N, 1].

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[0.5, 3]]))
    ...     print(layers.smooth_l1(x, layers.zeros_like(x)).numpy())
    [[2.625]]
    """
    layer = LayerHelper("smooth_l1_loss")
    weights = {"InsideWeight": inside_weight, "OutsideWeight": outside_weight}
    difference = layer.create_variable_for_type_inference(None)
    return layer.emit("smooth_l1_loss", X=x, Y=y, **weights, Diff=difference, sigma=sigma)


@checked(input=WIDE_FLOATS, label=WIDE_FLOATS)
def huber_loss(input: Variable, label: Variable, delta: float) -> Variable:
    """A loss that is quadratic within `delta` of the label, and linear beyond.

    With `d = abs(input - label)`, each value gives `d ** 2 / 2` or `delta * (d - delta / 2)`.

    >>> x = layers.assign(np.float32([[1], [4]]))
    >>> y = layers.huber_loss(x, layers.zeros_like(x), delta=2.0)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [[0.5], [6.0]]
    """
    layer = LayerHelper("huber_loss")
    residual = layer.create_variable_for_type_inference(None)
    return layer.emit("huber_loss", X=input, Y=label, Residual=residual, delta=delta)


@checked(x=WIDE_FLOATS, target=WIDE_FLOATS, reduction=(str,))
def kldiv_loss(
    x: Variable, target: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    """`target * (log(target) - x)`, or 0 where the target is not positive.

    Args:
        x, target: Log probabilities, and probabilities of the same shape.
        reduction: "mean", "sum", "none", or "batchmean", which is the sum over `len(x)`.

    >>> x = fluid.data("x", [4, 3])
    >>> layers.kldiv_loss(x, x).shape, layers.kldiv_loss(x, x, "none").shape
    ((1,), (4, 3))
    """
    return emit("kldiv_loss", name, X=x, Target=target, reduction=reduction)


@checked(label=INTEGERS)
def dice_loss(
    input: Variable, label: Variable, epsilon: float = 1e-05, name: str | None = None
) -> Variable:
    """`1 - 2 * sum(input * truth) / (sum(input) + sum(truth) + epsilon)`, as a batch's mean.

    Args:
        input: Probabilities, [N, ..., classes]. The sums are over all axes but the first.
        label: Class ids, [N, ..., 1]. `truth` is their one-hot form.

    >>> probabilities = layers.assign(np.float32([[0.25, 0.75]]))
    >>> y = layers.dice_loss(probabilities, layers.ones([1, 1], "int64"), epsilon=0.0)
    >>> fluid.Executor(fluid.CPUPlace()).run(fetch_list=[y])[0].tolist()
    [0.25]
    """
    truth = emit("one_hot", X=label, depth=input.shape[-1], stop_gradient=True)
    axes = list(range(1, len(input.shape)))
    overlap = reduce_sum(input * truth, axes)
    both = reduce_sum(input, axes) + reduce_sum(truth, axes)
    return reduce_mean(1 - overlap * 2 / (both + epsilon))


@checked(input=FLOATS)
def bpr_loss(input: Variable, label: Variable, name: str | None = None) -> Variable:
    """Bayesian personalized ranking: the mean over j != label of `-log(sigmoid(x[label] - x[j]))`.

    Args:
        input: The scores x, [N, classes].
        label: int64 class ids, [N, 1]. The result has this shape.
        name: A prefix for the names of the variables that it creates.

    >>> with fluid.dygraph.guard():
    ...     x = layers.assign(np.float32([[1, 1, 1]]))
    ...     label = layers.assign(np.int64([[0]]))
    ...     print(layers.bpr_loss(x, label).numpy().round(3))
    [[0.693]]
    """
    return emit("bpr_loss", name, X=input, Label=label)


@checked(label=WIDE_FLOATS, left=WIDE_FLOATS, right=WIDE_FLOATS)
def rank_loss(
    label: Variable, left: Variable, right: Variable, name: str | None = None
) -> Variable:
    """RankNet's loss: `log(1 + exp(left - right)) - label * (left - right)`.

    Args:
        label: The chance that `left` ranks higher, [N, 1].
        left, right: The scores of each pair, [N, 1].
    """
    return emit("rank_loss", name, Label=label, Left=left, Right=right)


@checked(label=WIDE_FLOATS, left=WIDE_FLOATS, right=WIDE_FLOATS)
def margin_rank_loss(
    label: Variable, left: Variable, right: Variable, margin: float = 0.1, name: str | None = None
) -> Variable:
    """`max(0, margin - label * (left - right))`, for labels of 1 and -1, all of one shape."""
    return emit("margin_rank_loss", name, X1=left, X2=right, Label=label, margin=margin)
