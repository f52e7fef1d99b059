import numpy as np
import pytest

from paddle.fluid import layers
from training_runs import started

pytestmark = pytest.mark.usefixtures("device")

STEP = np.arange(11)
SCHEDULES = [
    (layers.exponential_decay, (2.0, 4, 0.5), 2 * 0.5 ** (STEP / 4)),
    (layers.exponential_decay, (2.0, 4, 0.5, True), 2 * 0.5 ** (STEP // 4)),
    (layers.natural_exp_decay, (2.0, 4, 0.5), 2 * np.exp(-0.5 * STEP / 4)),
    (layers.natural_exp_decay, (2.0, 4, 0.5, True), 2 * np.exp(-0.5 * (STEP // 4))),
    (layers.inverse_time_decay, (2.0, 4, 0.5), 2 / (1 + 0.5 * STEP / 4)),
    (layers.inverse_time_decay, (2.0, 4, 0.5, True), 2 / (1 + 0.5 * (STEP // 4))),
    (layers.polynomial_decay, (2.0, 7, 0.5, 0.5), 1.5 * (1 - STEP.clip(0, 7) / 7) ** 0.5 + 0.5),
    (
        layers.polynomial_decay,
        (2.0, 4, 0.5, 2.0, True),
        1.5 * (1 - STEP / np.repeat([4, 8, 12], [5, 4, 2])) ** 2 + 0.5,
    ),
    (layers.piecewise_decay, ([2, 6], [3, 2, 1]), np.repeat([3, 2, 1], [2, 4, 5])),
    (layers.piecewise_decay, ([], [3]), np.full(11, 3)),
    (layers.noam_decay, (16, 4, 2.0), np.minimum((STEP + 1) ** -0.5, (STEP + 1) / 8) / 2),
    (layers.cosine_decay, (2.0, 2, 5), np.cos(STEP // 2 * np.pi / 5) + 1),
    (layers.linear_lr_warmup, (0.5, 4, 1.0, 3.0), np.where(STEP < 4, 1 + STEP / 2, 0.5)),
    (layers.autoincreased_step_counter, ("count", 5, 3), 7 + 3 * STEP),
]


def values_over_time(variable):
    executor = started()
    return [executor.run(fetch_list=[variable])[0].item() for _ in STEP]


@pytest.mark.parametrize(("schedule", "arguments", "expected"), SCHEDULES)
def test_a_schedule_follows_its_formula(schedule, arguments, expected):
    np.testing.assert_allclose(values_over_time(schedule(*arguments)), expected, 1e-5, 1e-6)


def test_nested_schedules_share_one_counter():
    rate = layers.linear_lr_warmup(layers.exponential_decay(2.0, 1, 0.5), 2, 0.0, 1.0)
    np.testing.assert_allclose(values_over_time(rate), np.where(STEP < 2, STEP / 2, 2 * 0.5**STEP))


def test_piecewise_decay_needs_one_more_value_than_boundaries():
    with pytest.raises(ValueError, match="2 boundaries need 3 values, not 2"):
        layers.piecewise_decay([1, 2], [0.1, 0.2])
