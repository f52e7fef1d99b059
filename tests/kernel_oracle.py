"""What the kernels' tests share: seeded inputs, and the comparison with the reference."""

import math

import numpy as np
import torch

import refluid.backends  # noqa: F401  Without its kernels, references would meet themselves.
from refluid.core.dispatch import reference_mode
from refluid.ir import Level

# The batch on which values were recorded from Fluid 1.8.5, with `wave` for every tensor.
RECORDED = Level.from_lengths([2, 3])


def wave(*shape):
    size = math.prod(shape)
    return torch.from_numpy(np.sin(np.arange(size) * 1.7 + size).reshape(shape)).float()


def assert_values(actual, expected):
    np.testing.assert_allclose(actual.detach().flatten(), np.ravel(expected), rtol=0, atol=3e-6)


class Draw:
    """Seeded inputs."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.choice(False, True)

    def level(self, longest=12):
        count = self.choice(1, 2, 7, 13, 110)
        return Level.from_lengths(self.rng.integers(0, longest, count) + (count < 3))

    def tensor(self, *shape, scale=1.0):
        return torch.from_numpy(self.rng.normal(0, scale, shape)).float()

    def maybe(self, *shape):
        return self.tensor(*shape) if self.flag() else None

    def ids(self, count, limit):
        return torch.from_numpy(self.rng.integers(0, limit, count))

    def layout(self, tensor):
        """The same values in memory that may not be contiguous, with NaN in the gaps."""
        kind = self.choice("as is", "transposed", "spaced", "inside")
        if kind == "transposed" and tensor.dim() == 2:
            return tensor.t().contiguous().t()
        gaps = torch.full_like(tensor, math.nan)
        if kind == "spaced":
            return torch.stack([tensor, gaps], -1)[..., 0]
        if kind == "inside":
            return torch.cat([gaps, tensor, gaps], -1).narrow(-1, *[tensor.shape[-1]] * 2)
        return tensor


def assert_matches_reference(draw, function, *tensors, tolerance=2e-5):
    """Values and gradients on the kernel equal the reference's in float64. It returns a list."""

    def leaves(convert):
        return [None if t is None else convert(t).detach().requires_grad_() for t in tensors]

    narrow, wide = leaves(draw.layout), leaves(torch.Tensor.double)
    with reference_mode():
        expected = list(function(*wide))
    actual = list(function(*narrow))
    with torch.no_grad():
        untaped = list(function(*narrow))
    cotangents = [draw.layout(draw.tensor(*each.shape)) for each in actual]

    def gradients(outputs, inputs):
        given = [each.to(outputs[0].dtype) for each in cotangents]
        inputs = [each for each in inputs if each is not None]
        return list(torch.autograd.grad(outputs, inputs, given))

    actual += [*untaped, *gradients(actual, narrow)]
    expected += [*expected, *gradients(expected, wide)]
    for got, wanted in zip(actual, expected, strict=True):
        scale = max(1.0, wanted.abs().max().item()) if wanted.numel() else 1.0
        torch.testing.assert_close(got.double(), wanted, rtol=0, atol=tolerance * scale)


def assert_reference_gradients(function, *tensors):
    """First and second derivatives of the reference equal finite differences."""
    leaves = [tensor.double().requires_grad_() for tensor in tensors]
    assert torch.autograd.gradcheck(function, leaves, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)
