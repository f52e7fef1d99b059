"""The learning rates that programs lack, or have in another form."""

import numpy as np
import pytest

from paddle.fluid import dygraph, layers, optimizer
from paddle.fluid.dygraph.learning_rate_scheduler import LearningRateDecay


def test_warmup_rises_from_zero_while_the_inner_schedule_advances(eager):
    rate = layers.linear_lr_warmup(layers.piecewise_decay([3], [4, 2]), 3, 1.0, 4.0)
    assert optimizer.SGD(rate, []).current_step_lr() == 1
    assert [float(rate()) for _ in range(4)] == [1, 2, 4, 2]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: dygraph.StepDecay(8, 2, 0.5), [8, 8, 4, 4, 2]),
        (lambda: dygraph.MultiStepDecay(8, [1, 4], 0.5), [8, 4, 4, 4, 2]),
        (lambda: dygraph.LambdaDecay(8, lambda epoch: 1 + epoch), [8, 16, 24, 32, 40]),
    ],
)
def test_schedules_by_epoch_resume(eager, make, expected):
    rate = make()
    for value in expected:
        assert float(rate()) == float(rate()) == value
        rate.epoch()
        state, rate = optimizer.SGD(rate, []).state_dict(), make()
        assert list(state) == ["LR_Scheduler"]
        optimizer.SGD(rate, []).set_dict(state)


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_a_plateau_lowers_the_rate_after_its_patience_and_cooldown(eager, mode, sign):
    rate = dygraph.ReduceLROnPlateau(
        8, mode, 0.5, patience=1, threshold=0.5, threshold_mode="abs", cooldown=1, min_lr=3
    )
    assert optimizer.SGD(rate, []).current_step_lr() == 8
    rates = []
    for loss in [5, 4, 3.75, 3.75, 9, 9, 9, 9, 9, 9]:
        rate.step(dygraph.to_variable(np.float32([sign * loss])))
        rates.append(float(rate()))
    assert rates == [8, 8, 8, 4, 4, 4, 3, 3, 3, 3]


def test_current_step_lr_is_that_of_the_last_step(eager):
    class Rising(LearningRateDecay):
        def step(self):
            return self.step_num

    trainer = optimizer.SGD(Rising(begin=1, step=2), [])
    rates = [trainer.current_step_lr()]
    for _ in range(2):
        trainer.minimize(layers.ones([1], "float32"))
        rates.append(trainer.current_step_lr())
    assert rates == [1, 1, 3]
