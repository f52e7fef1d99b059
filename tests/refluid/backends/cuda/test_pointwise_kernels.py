import pytest
import torch

from formula_cases import CALLS, assert_follows_the_reference, formula_for, generated, lstm_cell
from kernel_oracle import Draw
from refluid.core.formulas import functions as fn
from refluid.core.formulas.expressions import Output, read
from refluid.ir import VarType
from refluid.ops.math.pointwise import pointwise


@pytest.mark.parametrize(("name", "attrs"), CALLS, ids=str)
def test_values_and_derivatives_are_the_references(gpu, name, attrs):
    def evaluate(formula, *inputs):
        outputs = pointwise([x.to(gpu.device) for x in inputs], [], formula=formula)
        return [each.cpu() for each in outputs]

    assert_follows_the_reference(name, attrs, evaluate)
    assert gpu.launches


@pytest.mark.parametrize("rows", [0, 1, 7])
@pytest.mark.parametrize("axis", [-1, -2])
def test_parts_broadcasts_and_any_layout(gpu, rows, axis):
    draw, shape = Draw(rows), [rows, 3, 19]
    shape[axis] *= 4
    tensors = draw.tensor(*shape), draw.tensor(1, 19), draw.tensor(3), draw.tensor(1)
    gpu.assert_matches_reference(lstm_cell(axis), *tensors)


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64])
def test_casts(gpu, dtype):
    x = (torch.arange(-30, 30, device=gpu.device) * 99_999_989).to(dtype).view(20, 3)[:, 1:]
    formula = formula_for("cast", {"out_dtype": VarType.FP32}, [x])[0]
    assert torch.equal(pointwise([x], [], formula=formula)[0], x.float())
    assert gpu.launches


def test_a_cell_and_every_instruction_compile(gpu):
    draw, x = Draw(0), read(0)
    tensors = draw.tensor(2, 3, 20), draw.tensor(5), draw.tensor(3), draw.tensor(1)
    gpu.assert_matches_reference(lstm_cell(-1), *tensors)
    total = (
        fn.gelu(x) + fn.elu(x, 0.5) - fn.softplus(x) * fn.sqrt(abs(x) + 1) + fn.hardtanh(x, 0, 1)
    )
    gpu.assert_matches_reference(generated([Output((total,))]), draw.tensor(9))
    gpu.assert_compiles()
