"""Losses over a sample of the classes: NCE, hierarchical sigmoid and sampled softmax."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from refluid.core.checks import checked_indices
from refluid.core.dtypes import floats
from refluid.core.forking import default_generator
from refluid.core.interpreter import bind
from refluid.core.primitive import Tag, operator
from refluid.core.shapes import product, require_shape, sizes_fit
from refluid.core.sparse import SparseRows
from refluid.errors import EnforceNotMet, require
from refluid.ir import VarSpec, VarType
from refluid.ops.tensor.reshaping import reshape_like

UNIFORM, LOG_UNIFORM, CUSTOM = range(3)
MAX_SCORE = 40.0
_HIT_PENALTY = 1e20


def _scores(x: Tensor, weight: Tensor, bias: Tensor | None, ids: Tensor, sparse: bool) -> Tensor:
    """For each row of `x`, the score of each of its ids."""
    if bias is not None and bias.numel() != len(weight):
        raise EnforceNotMet(f"Bias must hold {len(weight)} values")
    rows = torch.embedding(weight, ids, sparse=sparse and weight.is_leaf)
    scores = torch.bmm(rows, x.unsqueeze(2)).squeeze(2)
    return scores if bias is None else scores + bias.reshape(-1)[ids]


def _nce_shape(x: VarSpec, label: VarSpec, weight: VarSpec, bias: VarSpec | None) -> VarSpec:
    require_shape("the input", floats(x).shape, (-1, weight.shape[1]))
    if label.dtype is not VarType.INT64:
        raise TypeError(f"Label must be int64, not {label.dtype.numpy}")
    require(sizes_fit(label.shape[0], x.shape[0]), "Label must have a row for each of the input's")
    fits = bias is None or sizes_fit(product(bias.shape), weight.shape[0])
    require(fits, f"Bias must hold {weight.shape[0]} values")
    return x.with_shape(x.shape[0], 1)


def _generator(seed: int) -> torch.Generator | None:
    """As in Fluid, a seed other than 0 draws the same classes in every run."""
    return torch.Generator().manual_seed(seed) if seed else None


@default_generator()
def _log_uniform(shape: Sequence[int], classes: int, generator: torch.Generator | None) -> Tensor:
    uniform = torch.rand(shape, dtype=torch.float64, generator=generator)
    return ((uniform * math.log(classes + 1)).exp().long() - 1) % classes


def _log_uniform_probs(ids: Tensor, classes: int) -> Tensor:
    return (ids.double() + 1).reciprocal().log1p() / math.log(classes + 1)


@default_generator()
def _alias_sample(
    shape: Sequence[int], aliases: Tensor, keep_probs: Tensor, generator: torch.Generator | None
) -> Tensor:
    """Draw a class evenly, and keep it or swap it for its alias."""
    sampled = torch.randint(len(aliases), shape, generator=generator).to(aliases.device)
    uniform = torch.rand(shape, generator=generator).to(aliases.device)
    others = aliases[sampled]
    return torch.where((uniform < keep_probs[sampled]) | (others < 0), sampled, others)


@operator(
    "Input, Label, Weight, Bias, SampleWeight, "
    "CustomDistProbs, CustomDistAlias, CustomDistAliasProbs -> Cost",
    infer=_nce_shape,
    scratch=["SampleLogits", "SampleLabels"],
    no_grad=["Label", "SampleWeight", "CustomDistProbs", "CustomDistAlias", "CustomDistAliasProbs"],
    tags={Tag.RANDOM},
)
def nce(
    x: Tensor,
    label: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    row_weights: Tensor | None,
    custom_probs: Tensor | None,
    aliases: Tensor | None,
    keep_probs: Tensor | None,
    *,
    num_total_classes: int,
    num_neg_samples: int = 10,
    sampler: Literal[0, 1, 2] = 0,
    seed: int = 0,
    is_sparse: bool = False,
    custom_neg_classes: Sequence[int] = (),
) -> Tensor:
    """Noise-contrastive estimation: the loss of telling each row's labels from drawn classes."""
    classes, shape, generator = num_total_classes, (len(x), num_neg_samples), _generator(seed)
    require_shape("Weight", weight.shape, (classes, x.shape[1]))
    labels = label[:, None] if label.ndim == 1 else label
    labels = checked_indices("label", labels, classes)
    if sampler == CUSTOM:
        tables = (custom_probs, aliases, keep_probs)
        if any(table is None or table.shape != (classes,) for table in tables):
            raise EnforceNotMet(f"the custom sampler needs three tables of {classes} values")
    if custom_neg_classes:
        noise = torch.tensor(custom_neg_classes).expand(shape)
    elif sampler == UNIFORM:
        with default_generator():
            noise = torch.randint(classes, shape, generator=generator)
    elif sampler == LOG_UNIFORM:
        noise = _log_uniform(shape, classes - 1, generator)
    else:
        assert aliases is not None and keep_probs is not None
        noise = _alias_sample(shape, aliases, keep_probs, generator)
    noise = checked_indices("drawn class", noise, classes)
    ids = torch.cat([labels, noise.to(x.device)], 1)

    if sampler == UNIFORM:
        probs = x.new_full((), 1 / classes)
    elif sampler == LOG_UNIFORM:
        probs = _log_uniform_probs(ids, classes - 1)
    else:
        assert custom_probs is not None
        probs = custom_probs[ids]
    expected = (probs * num_neg_samples).log().to(x.dtype)
    odds = F.logsigmoid(_scores(x, weight, bias, ids, is_sparse)) - expected
    true_odds, noise_odds = odds.split([labels.shape[1], num_neg_samples], 1)
    cost = F.softplus(torch.cat([-true_odds, noise_odds], 1)).sum(1, keepdim=True)
    return cost if row_weights is None else cost * row_weights.reshape(len(x), 1)


def _hierarchical_sigmoid_shape(
    x: VarSpec,
    weight: VarSpec,
    label: VarSpec,
    _table: VarSpec | None,
    _code: VarSpec | None,
    bias: VarSpec | None,
) -> VarSpec:
    return _nce_shape(x, label, weight, bias)


def _complete_tree_paths(label: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The nodes above each label, with -1 past the root, and the branch taken at each."""
    label = checked_indices("label", label, classes)
    heights = torch.arange((classes - 1).bit_length(), device=label.device)
    children = (label.reshape(-1, 1) + classes) >> heights
    return (children >> 1) - 1, children & 1


def _paths(
    x: Tensor,
    weight: Tensor,
    label: Tensor,
    nodes: Tensor | None,
    branches: Tensor | None,
    classes: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row and step: its checked node, whether it turns right, and whether it is taken."""
    require(len(label) == len(x), "Label must have a row for each of the input's")
    if nodes is None:
        nodes, branches = _complete_tree_paths(label, classes)
    if branches is None:
        raise EnforceNotMet("PathTable needs a PathCode")
    require_shape("the paths", nodes.shape, (len(x), branches.shape[-1]))
    require_shape("PathCode", branches.shape, nodes.shape)
    on_path = (nodes >= 0).cumprod(1).bool()
    # Padding repeats the first node, so that a sparse gradient names no row that was not used.
    nodes = torch.where(on_path, nodes, nodes[:, :1].clamp_min(0))
    return checked_indices("node", nodes, len(weight)), branches != 0, on_path


@operator(
    "X, W, Label, PathTable, PathCode, Bias -> Out",
    infer=_hierarchical_sigmoid_shape,
    lod_from="X",
    scratch=["PreOut", "W_Out"],
    no_grad=["Label", "PathTable", "PathCode"],
)
def hierarchical_sigmoid(
    x: Tensor,
    weight: Tensor,
    label: Tensor,
    nodes: Tensor | None,
    branches: Tensor | None,
    bias: Tensor | None,
    *,
    num_classes: int = 2,
    is_sparse: bool = False,
) -> Tensor:
    """The loss of the binary choices on each label's path through a tree.

    A path ends at its first negative node. As in Fluid, each step after that adds log(2).
    """
    nodes, branches, on_path = _paths(x, weight, label, nodes, branches, num_classes)
    scores = torch.where(on_path, _scores(x, weight, bias, nodes, is_sparse), 0)
    scores.data.clamp_(-MAX_SCORE, MAX_SCORE)
    return (F.softplus(scores) - scores * branches).sum(1, keepdim=True)


def _hierarchical_sigmoid_grad_shape(
    grad: VarSpec, x: VarSpec, weight: VarSpec
) -> tuple[VarSpec, VarSpec, VarSpec]:
    return x, replace(weight, kind=VarType.SELECTED_ROWS), weight.with_shape(weight.shape[0])


@operator(
    "Grad, X, W, Label, PathTable, PathCode, Bias -> XGrad, WGrad, BiasGrad",
    infer=_hierarchical_sigmoid_grad_shape,
    no_grad=True,
    internal=True,
)
def hierarchical_sigmoid_grad(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    label: Tensor,
    nodes: Tensor | None,
    branches: Tensor | None,
    bias: Tensor | None,
    *,
    num_classes: int,
) -> tuple[Tensor, SparseRows, Tensor]:
    nodes, branches, on_path = _paths(x, weight, label, nodes, branches, num_classes)
    scores = _scores(x, weight, bias, nodes, False).clamp(-MAX_SCORE, MAX_SCORE)
    for_scores = torch.where(on_path, grad * scores.sigmoid() - grad * branches, 0)
    for_x = torch.bmm(for_scores.unsqueeze(1), torch.embedding(weight, nodes)).squeeze(1)
    ids, rows = nodes.flatten().long(), (for_scores.unsqueeze(2) * x.unsqueeze(1)).flatten(0, 1)
    for_bias = weight.new_zeros(len(weight)).index_add(0, ids, for_scores.flatten())
    return for_x, SparseRows(ids, rows, len(weight)), for_bias


@hierarchical_sigmoid.vjp
def _hierarchical_sigmoid_vjp(
    grad: Any,
    x: Any,
    weight: Any,
    label: Any,
    nodes: Any,
    branches: Any,
    bias: Any,
    *,
    num_classes: int,
) -> Any:
    inputs = x, weight, label, nodes, branches, bias
    *grads, for_bias = bind(hierarchical_sigmoid_grad, grad, *inputs, num_classes=num_classes)
    return *grads, None, None, None, bias and bind(reshape_like, for_bias, bias)


def _distinct_log_uniform(count: int, classes: int, seed: int) -> tuple[Tensor, int]:
    """Draw until `count` classes have come up. Gives them, and the number of draws."""
    if not 0 < count <= classes:
        raise EnforceNotMet(f"cannot draw {count} distinct classes from {classes}")
    generator = _generator(seed)
    draws = _log_uniform([2 * count], classes, generator)
    while len(firsts := np.unique(draws.numpy(), return_index=True)[1]) < count:
        draws = torch.cat([draws, _log_uniform(draws.shape, classes, generator)])
    firsts = np.sort(firsts)[:count]
    return draws[torch.from_numpy(firsts)], int(firsts[-1]) + 1


def _sample_logits_shape(
    logits: VarSpec, labels: VarSpec, *, num_samples: int
) -> tuple[VarSpec, ...]:
    require_shape("Logits", floats(logits).shape, (-1, -1))
    require_shape("Labels", labels.shape, (logits.shape[0], -1))
    width = -1 if labels.shape[1] < 0 else labels.shape[1] + num_samples
    sampled = logits.with_shape(logits.shape[0], width)
    return sampled.with_dtype(VarType.INT64), sampled, sampled, labels


@operator(
    "Logits, Labels, CustomizedSamples, CustomizedProbabilities"
    " -> Samples, Probabilities, SampledLogits, SampledLabels",
    infer=_sample_logits_shape,
    scratch=["LogitsDim", "LabelsDim"],
    no_grad=["Labels", "CustomizedSamples", "CustomizedProbabilities"],
    tags={Tag.RANDOM},
)
def sample_logits(
    logits: Tensor,
    labels: Tensor,
    samples: Tensor | None,
    probs: Tensor | None,
    *,
    num_samples: int,
    use_customized_samples: bool = False,
    remove_accidental_hits: bool = True,
    seed: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The logits of the labels and of drawn classes, less the logs of their probabilities."""
    (rows, classes), true = logits.shape, labels.shape[1]
    if not use_customized_samples:
        noise, draws = _distinct_log_uniform(num_samples, classes, seed)
        samples = torch.cat([labels, noise.to(labels.device).expand(rows, -1)], 1)
        once = _log_uniform_probs(samples, classes)
        ever = once * draws if draws == num_samples else -(draws * (-once).log1p()).expm1()
        probs = ever.to(logits.dtype)
    if samples is None or probs is None:
        raise EnforceNotMet("use_customized_samples needs the samples and their probabilities")
    require_shape("the samples", samples.shape, (rows, true + num_samples))
    require_shape("their probabilities", probs.shape, samples.shape)
    samples = checked_indices("label", samples, classes)
    sampled = logits.gather(1, samples) - probs.log().clamp_min(-_HIT_PENALTY)
    if remove_accidental_hits:
        hits = (samples[:, true:, None] == samples[:, None, :true]).any(2)
        sampled = sampled - F.pad(hits, (true, 0)) * _HIT_PENALTY
    return samples, probs, sampled, torch.arange(true, device=labels.device).repeat(rows, 1)
