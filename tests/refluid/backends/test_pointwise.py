import numpy as np
import torch

from refluid.ops.math.activations import tanh


def test_tanh_follows_numpy_in_value_and_derivative():
    values = np.float32([*np.linspace(-12, 12, 40_001), 1e-9, np.inf, -np.inf, np.nan])
    x = torch.tensor(values, requires_grad=True)
    out = tanh(x)
    expected = np.tanh(values.astype("float64"))
    np.testing.assert_allclose(out.detach(), expected, rtol=1e-6)
    np.testing.assert_allclose(torch.autograd.grad(out.sum(), x)[0], 1 - expected**2, atol=1e-6)
