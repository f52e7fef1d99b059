import numpy as np
import pytest

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import layers
from running import start, store, stored

X = sample(8, 2)
BATCHES = [list(zip(rows, rows @ [[1.0], [-2.0]])) for rows in np.split(X, 4)]


def prediction():
    zero = fluid.ParamAttr(initializer=fluid.initializer.Constant(0))
    return layers.fc(layers.data("x", [2]), 1, param_attr=zero, bias_attr=False)


def loss():
    return layers.mean(layers.square_error_cost(prediction(), layers.data("y", [1])))


def trainer(**options):
    return fluid.Trainer(loss, lambda: fluid.optimizer.SGD(0.3), **options)


def descent(epochs):
    """The loss of each step, and the last weight."""
    w, losses = np.zeros((2, 1)), []
    for x, y in (map(np.array, zip(*batch)) for batch in BATCHES * epochs):
        losses.append(np.mean((x @ w - y) ** 2))
        w -= 0.3 * x.T @ (x @ w - y)
    return losses, w


def step_losses(events):
    return [float(each.metrics[0]) for each in events if isinstance(each, fluid.EndStepEvent)]


def test_a_trainer_trains_and_an_inferencer_takes_its_parameters(tmp_path):
    events, (losses, w) = [], descent(2)
    first = fluid.contrib.trainer.Trainer(loss, optimizer=fluid.optimizer.SGD(0.3))
    first.train(2, events.append, lambda: BATCHES, {"y": 1, "x": 0})
    steps = [fluid.BeginStepEvent, fluid.EndStepEvent] * 4
    assert list(map(type, events)) == [fluid.BeginEpochEvent, *steps, fluid.EndEpochEvent] * 2
    np.testing.assert_allclose(step_losses(events), losses, rtol=1e-4)
    tested = first.test(lambda: BATCHES, ["x", "y"])
    np.testing.assert_allclose(tested, [np.mean((X @ (w - [[1], [-2]])) ** 2)], rtol=1e-4)

    first.save_params(tmp_path)
    (guess,) = fluid.Inferencer(prediction, tmp_path).infer({"x": X})
    np.testing.assert_allclose(guess, X @ w, rtol=1e-4)


def test_stop_ends_before_the_next_step():
    events, stopping = [], trainer()

    def handle(event):
        events.append(event)
        if isinstance(event, fluid.EndStepEvent):
            stopping.stop()

    stopping.train(5, handle, lambda: BATCHES)
    assert len(step_losses(events)) == 1


def test_an_interrupted_run_goes_on_from_its_checkpoint(tmp_path):
    config, events = fluid.CheckpointConfig(tmp_path, step_interval=1), []

    def interrupt(event):
        if isinstance(event, fluid.BeginStepEvent) and (event.epoch, event.step) == (1, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer(checkpoint_config=config).train(2, interrupt, lambda: BATCHES)
    trainer(checkpoint_config=config).train(2, events.append, lambda: BATCHES)
    np.testing.assert_allclose(step_losses(events), descent(2)[0][6:], rtol=1e-4)


def test_numbered_checkpoints_keep_the_newest_and_spare_other_files(tmp_path):
    prediction()
    executor = start()
    (tmp_path / "notes").touch()
    for value in range(3):
        store("fc_0.w_0", [[value], [value]])
        fluid.io.save_checkpoint(executor, tmp_path, 2, save_interval_secs=0)
    start()
    fluid.io.load_checkpoint(executor, tmp_path)
    assert stored("fc_0.w_0").tolist() == [[2], [2]]
    assert sorted(p.name for p in tmp_path.iterdir()) == ["checkpoint_1", "checkpoint_2", "notes"]
    fluid.io.clean_checkpoint(tmp_path, delete_dir=True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
