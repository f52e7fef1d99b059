import pytest
import torch

import kernel_calls
from kernel_oracle import Draw
from refluid.core.sparse import SparseRows
from refluid.ops.state.storage import to_dense

HEIGHT = 19
# The update, its attributes, and how many moments and powers it has.
RULES = {
    "sgd": (kernel_calls.sgd, {}, 0, 0),
    "momentum": (kernel_calls.momentum, {"mu": 0.9}, 1, 0),
    "nesterov": (kernel_calls.momentum, {"mu": 0.9, "use_nesterov": True}, 1, 0),
    "adagrad": (kernel_calls.adagrad, {}, 1, 0),
    "adam": (kernel_calls.adam, {}, 2, 2),
    "lazy adam": (kernel_calls.adam, {"lazy_mode": True}, 2, 2),
}
IDS = {"one": [18], "repeats": [7, 0, 18, *[3] * 16, 7, *[5] * 17, 0, 7]}


def check(gpu, rule, ids, contiguous=True):
    update, attrs, moments, powers = RULES[rule]
    draw = Draw(0)

    def two_steps(ids, values, rate, *given):
        own = [[each.detach().clone(memory_format=torch.contiguous_format)] for each in given]
        if not contiguous:
            own[0] = [own[0][0].t().contiguous().t()]
        for _ in range(2):
            update(own[0], [SparseRows(ids, values.detach(), HEIGHT)], [rate], *own[1:], **attrs)
        return [each for (each,) in own]

    gpu.assert_matches_reference(
        two_steps,
        torch.tensor(ids, dtype=torch.int32),
        draw.tensor(len(ids), 66),
        torch.tensor([0.1]),
        *(draw.tensor(HEIGHT, 66).abs() for _ in range(1 + moments)),
        *map(torch.tensor, [[0.9], [0.8]][:powers]),
        launches=bool(ids) and contiguous,
    )


@pytest.mark.parametrize("ids", IDS.values(), ids=IDS)
@pytest.mark.parametrize("rule", RULES)
def test_updates(gpu, rule, ids):
    check(gpu, rule, ids)


@pytest.mark.parametrize(("ids", "contiguous"), [([], True), ([2, 2], False)])
def test_no_ids_and_strided_tables_take_the_reference(gpu, ids, contiguous):
    check(gpu, "adam", ids, contiguous)
    assert gpu.launches == []


def test_a_dense_copy_sums_the_rows_of_each_id(gpu):
    ids = torch.tensor(IDS["repeats"])
    gpu.assert_matches_reference(
        lambda ids, values: [to_dense(SparseRows(ids, values.detach(), HEIGHT))],
        ids,
        Draw(0).tensor(len(ids), 2, 33),
    )


def test_they_compile(gpu):
    for rule in "adam", "nesterov", "adagrad":
        check(gpu, rule, [1])
    gpu.assert_compiles()
