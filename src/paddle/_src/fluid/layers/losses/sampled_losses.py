"""Losses that look at only a few of very many classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.framework import Variable
from paddle._src.fluid.framework.initializer import NumpyArrayInitializer
from paddle._src.fluid.framework.layer_helper import LayerHelper
from paddle._src.fluid.framework.param_attr import ParamAttr
from paddle._src.fluid.layers.arguments import WIDE_FLOATS, checked

__all__ = ["hsigmoid", "nce", "sampled_softmax_with_cross_entropy"]

_SAMPLERS = ("uniform", "log_uniform", "custom_dist")


@checked(input=WIDE_FLOATS, label=("int64",))
def nce(
    input: Variable,
    label: Variable,
    num_total_classes: int,
    sample_weight: Variable | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Sequence[float] | None = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Variable:
    """Noise-contrastive estimation: the loss of telling each row's class from drawn ones.

    Args:
        input, label: Features [N, width], and int64 classes [N, true classes].
        num_total_classes: The number of classes.
        sample_weight: A factor for each row's loss, [N, 1].
        param_attr, bias_attr: The ParamAttrs of a row of weights and of a bias for each class.
        num_neg_samples: How many classes are drawn for each row, by default 10.
        sampler: "uniform", "log_uniform" or "custom_dist".
        custom_dist: For the last, the chance of each class.
        seed: Draws the same classes at every run, unless it is 0.
        is_sparse: The weights' gradient holds only the rows that were used.

    Returns:
        [N, 1], divided by `num_neg_samples + 1`.

    >>> x, label = fluid.data("x", [None, 8]), fluid.data("label", [None, 1], "int64")
    >>> layers.nce(x, label, 1000).shape
    (-1, 1)
    """
    layer = LayerHelper("nce", input=input, name=name)
    weight, bias = _class_weights(layer, num_total_classes, param_attr, bias_attr)
    tables, attrs = nce_sampler(layer, num_total_classes, num_neg_samples, sampler, custom_dist)
    cost = layer.emit(
        "nce",
        Input=input,
        Label=label,
        Weight=weight,
        Bias=bias,
        SampleWeight=sample_weight,
        **tables,
        **attrs,
        seed=seed,
        is_sparse=is_sparse,
    )
    return cost / (attrs["num_neg_samples"] + 1)


def nce_sampler(
    layer: LayerHelper, classes: int, count: int | None, sampler: str, chances: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the attributes that say how `nce` draws its classes."""
    if sampler not in _SAMPLERS:
        raise ValueError(f"nce: sampler is one of {', '.join(_SAMPLERS)}, not {sampler!r}")
    tables = {}
    for slot, table in alias_tables(chances, classes).items() if sampler == "custom_dist" else ():
        attr = ParamAttr(initializer=NumpyArrayInitializer(table), trainable=False)
        tables[slot] = layer.create_parameter(attr, table.shape, table.dtype)
    return tables, {
        "num_total_classes": int(classes),
        "num_neg_samples": 10 if count is None else int(count),
        "sampler": _SAMPLERS.index(sampler),
    }


def _class_weights(
    layer: LayerHelper, rows: int, param_attr: Any, bias_attr: Any
) -> tuple[Variable, Variable | None]:
    x = layer.input()
    weight = layer.create_parameter(param_attr, [rows, x.shape[1]], x.dtype)
    return weight, layer.create_parameter(bias_attr, [rows, 1], x.dtype, is_bias=True)


def alias_tables(distribution: Sequence[float] | None, classes: int) -> dict[str, np.ndarray]:
    """Walker's tables: each rare class shares its slot with one common class, its alias."""
    chances = np.asarray(() if distribution is None else distribution, dtype=np.float64)
    if chances.shape != (classes,) or not (chances >= 0).all():
        raise ValueError(f"nce: custom_dist must be {classes} probabilities, one a class")
    shares, aliases = (chances * classes).tolist(), [-1] * classes
    rare = [index for index, share in enumerate(shares) if share < 1]
    common = [index for index, share in enumerate(shares) if share >= 1]
    while rare and common:
        index = rare.pop()
        donor = aliases[index] = common[-1]
        shares[donor] -= 1 - shares[index]
        if shares[donor] < 1:
            rare.append(common.pop())
    return {
        "CustomDistProbs": chances.astype("float32"),
        "CustomDistAlias": np.array(aliases, "int32"),
        "CustomDistAliasProbs": np.where(np.less(aliases, 0), 1, shares).astype("float32"),
    }


@checked(input=WIDE_FLOATS, label=("int64",))
def hsigmoid(
    input: Variable,
    label: Variable,
    num_classes: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
    path_table: Variable | None = None,
    path_code: Variable | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Variable:
    """The loss of the binary choices that lead to each label in a complete tree.

    With `is_custom`, the tree has `num_classes` inner nodes: `path_table` gives those on each
    row's path, padded with -1, and `path_code` the branches. Only then does `is_sparse` apply.

    Args:
        input, label: Features [N, width], and int64 classes [N, 1]. The loss is [N, 1].
        param_attr, bias_attr: The ParamAttrs of a row of weights and of a bias for each inner node.
            The complete tree has `num_classes - 1` of those.

    >>> x, label = fluid.data("x", [None, 8]), fluid.data("label", [None, 1], "int64")
    >>> layers.hsigmoid(x, label, 1000).shape
    (-1, 1)
    """
    if num_classes is None or num_classes < (1 if is_custom else 2):
        raise ValueError(f"hsigmoid: num_classes={num_classes} is too few for a tree")
    if any((path is not None) != bool(is_custom) for path in (path_table, path_code)):
        raise ValueError("hsigmoid: is_custom, path_table and path_code go together")
    layer = LayerHelper("hierarchical_sigmoid", input=input, name=name)
    nodes = num_classes if is_custom else num_classes - 1
    weight, bias = _class_weights(layer, nodes, param_attr, bias_attr)
    return layer.emit(
        "hierarchical_sigmoid",
        X=input,
        W=weight,
        Label=label,
        PathTable=path_table,
        PathCode=path_code,
        Bias=bias,
        num_classes=num_classes,
        is_sparse=is_sparse and is_custom,
    )


def sampled_softmax_with_cross_entropy(
    logits: Variable,
    label: Variable,
    num_samples: int,
    num_true: int = 1,
    remove_accidental_hits: bool = True,
    use_customized_samples: bool = False,
    customized_samples: Variable | None = None,
    customized_probabilities: Variable | None = None,
    seed: int = 0,
) -> Variable:
    """The cross entropy of a softmax over each label and `num_samples` log-uniform classes.

    Args:
        logits: [N, classes].
        label: int64 class ids, [N, 1]. The result has this shape.
        num_samples: How many other classes are drawn.
        num_true: Divides the loss. A row has one label.
        remove_accidental_hits: A drawn class that is the row's label does not count.
        use_customized_samples: Take the next two arguments in place of a draw.
        customized_samples: Each row's label and then its other classes, [N, 1 + num_samples].
        customized_probabilities: The chance that each had of being drawn.
        seed: The seed of the draw.
    """
    layer = LayerHelper("sample_logits")
    given = {"Samples": customized_samples, "Probabilities": customized_probabilities}
    *_, picked, places = layer.emit(
        "sample_logits",
        Logits=logits,
        Labels=label,
        CustomizedSamples=customized_samples,
        CustomizedProbabilities=customized_probabilities,
        # The original loads this only if the given samples are also its outputs.
        **(given if use_customized_samples else {}),
        num_samples=num_samples,
        use_customized_samples=use_customized_samples,
        remove_accidental_hits=remove_accidental_hits,
        seed=seed,
    )
    _, loss = layer.emit("softmax_with_cross_entropy", Logits=picked, Label=places)
    return loss / num_true
