import pytest
import torch

from kernel_oracle import Draw
from refluid.core.dispatch import reference_mode
from refluid.errors import EnforceNotMet
from refluid.ops.losses.sampled_losses import hierarchical_sigmoid, hierarchical_sigmoid_grad


@pytest.mark.parametrize("seed", range(16))
def test_the_kernels_match_the_tape(seed):
    draw = Draw(seed)
    rows, width, classes = draw.choice(1, 9), draw.choice(1, 16, 37), draw.choice(2, 8, 13)
    x, weight = draw.tensor(rows, width, scale=draw.choice(1, 30)), draw.tensor(classes - 1, width)
    bias, grad = draw.maybe(classes - 1, 1), draw.tensor(rows, 1)
    paths = [draw.ids(rows, classes).view(rows, 1), None, None]
    if seed % 2:
        paths[1:] = (draw.ids(rows * 4, limit).view(rows, 4) - 1 for limit in (classes, 3))
    leaves = [
        each if each is None else each.double().requires_grad_() for each in (x, weight, bias)
    ]
    loss = hierarchical_sigmoid(*leaves[:2], *paths, leaves[2], num_classes=classes)
    expected = [loss, *torch.autograd.grad(loss, leaves[: 2 + (bias is not None)], grad)]
    inputs = draw.layout(x), draw.layout(weight), *paths, bias
    for_x, for_weight, for_bias = hierarchical_sigmoid_grad(grad, *inputs, num_classes=classes)
    found = hierarchical_sigmoid(*inputs, num_classes=classes), for_x, for_weight.dense(), for_bias
    for one, other in zip(found, expected):
        torch.testing.assert_close(one.view(other.shape), other.float(), rtol=1e-4, atol=2e-4)
    with reference_mode():
        _, rows, _ = hierarchical_sigmoid_grad(grad, *inputs, num_classes=classes)
    assert torch.equal(for_weight.ids, rows.ids)


@pytest.mark.parametrize(
    ("label", "path", "message"),
    [(4, None, "label 4"), (-1, None, "label -1"), (0, [[0, 3]], "node 3")],
)
def test_bad_ids_are_refused(both_paths, label, path, message):
    path = path and torch.tensor(path)
    inputs = torch.ones(1, 2), torch.ones(3, 2), torch.tensor([[label]]), path, path, None
    with pytest.raises(EnforceNotMet, match=message):
        hierarchical_sigmoid(*inputs, num_classes=4)
