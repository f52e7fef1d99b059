"""Checks a row's gradients: which exist, which are zero, and their values."""

import numpy as np
import pytest

from cases import Built, flat, sample
from refluid.compiler import PASS_NAMES
from refluid.runtime import settings

# Below this, a gradient is the rounding error of terms that cancel.
ZERO = 1e-6


def check_gradients(case):
    built = Built(case)
    weights, grads = weighted_gradients(built, random_weights)
    if not weights:
        return
    sources, given = set(built.sources), flat(case.grads)
    assert sources - set(grads) == _declared(case.no_grad, sources), "no_grad"
    zeros = {name for name, grad in grads.items() if abs(grad).max(initial=0) < ZERO}
    assert zeros == _declared(case.zero_grad, set(grads)), "zero_grad"
    for name, grad in grads.items():
        assert grad.shape == built.array(name).shape, name
        assert name in given or np.isfinite(grad).all(), name

    if given:
        _, summed = weighted_gradients(Built(case), ones)
        for name, (expected, _) in given.items():
            np.testing.assert_allclose(summed[name], expected, rtol=2e-4, atol=1e-5, err_msg=name)
    others = {name: grad for name, grad in grads.items() if name not in given}
    if others and not case.random:
        with settings.changed(disabled_passes=PASS_NAMES):
            _check_against_finite_differences(case, others)


def _declared(names, everything):
    return everything if names is True else set(names)


def ones(array, _):
    return np.ones_like(array)


def random_weights(array, position):
    return sample(*array.shape, seed=1 + position)


def weighted_gradients(built, weigh):
    results = built.run(built.outputs)
    floating = {name: each.array for name, each in results.items() if each.array.dtype.kind == "f"}
    weights = {
        name: weigh(array, position).astype(array.dtype)
        for position, (name, array) in enumerate(floating.items())
    }
    variables = built.gradients(weights) if weights else {}
    return weights, {name: each.array for name, each in built.run(variables).items()}


def _check_against_finite_differences(case, narrow):
    """Along random directions in float64. `narrow`, from the passes and kernels, must agree."""
    wide = Built(case, widen=True)
    weights, grads = weighted_gradients(wide, random_weights)
    counted = {name: weight for name, weight in weights.items() if name not in case.detached}

    def total(name, array):
        results = wide.run(wide.outputs, **{name: array})
        return sum((results[output].array * weight).sum() for output, weight in counted.items())

    for name in narrow:
        at, grad = wide.array(name), grads[name]
        # A layer whose inputs are all integers keeps its float32 parameters.
        size, tolerance = (1e-6, 1e-4) if at.dtype == "float64" else (1e-2, 1e-2)
        for seed in (2, 3):
            step = size * sample(*at.shape, seed=seed).astype(at.dtype)
            change = (total(name, at + step) - total(name, at - step)) / 2
            assert (grad * step).sum() == pytest.approx(change, rel=tolerance, abs=1e-12), name
        np.testing.assert_allclose(narrow[name], grad, rtol=2e-3, atol=1e-4, err_msg=name)
