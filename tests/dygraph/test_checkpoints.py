import os
import pickle

import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import dygraph, layers, optimizer
from refluid.errors import FormatError

X = np.float32([[1, 2], [-1, 3]])


def build(kind=optimizer.Adam):
    net = dygraph.Linear(2, 3, fluid.initializer.Constant(0.5))
    return net, kind(layers.exponential_decay(0.1, 1, 0.5), parameter_list=net.parameters())


def train(net, trainer, steps):
    for _ in range(steps):
        loss = layers.mean(layers.square(net(dygraph.to_variable(X))))
        loss.backward()
        trainer.minimize(loss)
    return net.weight.numpy().tolist()


def saved(path, kind=optimizer.Adam):
    """Saves after two steps, and gives the weight after four."""
    with dygraph.guard(fluid.CPUPlace()):
        net, trainer = build(kind)
        train(net, trainer, 2)
        fluid.save_dygraph(net.state_dict(), path)
        fluid.save_dygraph(trainer.state_dict(), path)
        return train(net, trainer, 2)


@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("kind", [optimizer.SGD, optimizer.Adam, optimizer.Adamax])
def test_training_resumes_exactly(tmp_path, kind, steps_before):
    expected = saved(tmp_path / "new" / "net.1", kind)
    with dygraph.guard(fluid.CPUPlace()):
        net, trainer = build(kind)
        train(net, trainer, steps_before)
        weights, state = fluid.load_dygraph(tmp_path / "new" / "net.1.pdopt")
        net.set_dict(weights), trainer.set_dict(state)
        assert train(net, trainer, 2) == expected


def test_the_files_have_the_originals_keys(tmp_path):
    saved(tmp_path / "net")
    weights, state = (
        pickle.loads((tmp_path / f"net.{ending}").read_bytes()) for ending in ("pdparams", "pdopt")
    )
    table = "StructuredToParameterName@@"
    assert weights[table] == {"weight": "linear_0.w_0", "bias": "linear_0.b_0"}
    kinds = ["moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc"]
    names = [f"linear_0.{param}_0_{kind}_0" for kind in kinds for param in "wb"]
    assert list(state) == [*names, "LR_Scheduler", "global_step", table]
    assert state["LR_Scheduler"] == {"step_num": 2}
    assert (state["global_step"].dtype, state["global_step"].tolist()) == ("int32", [2])
    np.testing.assert_allclose(state["linear_0.w_0_beta1_pow_acc_0"], [0.9**3], rtol=1e-6)


def test_a_state_that_does_not_fit_changes_nothing(eager):
    net, trainer = build()
    train(net, trainer, 1)
    early = {k: v if k == "LR_Scheduler" else v.numpy() for k, v in trainer.state_dict().items()}
    train(net, trainer, 1)
    with pytest.raises(AssertionError, match=r"linear_0.b_0_beta2_pow_acc_0.*float32\[2\]"):
        trainer.set_dict(early | {"linear_0.b_0_beta2_pow_acc_0": np.float32([1, 1])})
    state = trainer.state_dict()
    assert int(state["global_step"]) == 2
    assert float(state["linear_0.w_0_beta1_pow_acc_0"]) == pytest.approx(0.9**3)


def test_the_state_of_another_model_is_refused_before_any_update(eager):
    first, (net, trainer) = build(), build()
    train(*first, 1)
    trainer.set_dict(first[1].state_dict())
    with pytest.raises(AssertionError, match=r"has no 'linear_1\.w_0_moment1_0'"):
        train(net, trainer, 1)
    assert (net.weight.numpy() == 0.5).all()


def test_a_failed_save_keeps_the_old_file(eager, tmp_path):
    net, _ = build()
    fluid.save_dygraph(net.state_dict(), tmp_path / "net")
    net.weight.set_value(np.zeros((2, 3), "float32"))
    with pytest.raises(FormatError, match="not an array or a plain value"):
        fluid.save_dygraph(net.state_dict() | {"code": print}, tmp_path / "net")
    weights, state = fluid.load_dygraph(tmp_path / "net")
    assert list(weights) == ["weight", "bias"] and (weights["weight"] == 0.5).all()
    assert state is None and os.listdir(tmp_path) == ["net.pdparams"]


def test_what_cannot_be_loaded_or_saved(eager, tmp_path):
    with pytest.raises(RuntimeError, match=r"no file .*net\.pdparams"):
        fluid.load_dygraph(tmp_path / "absent" / "net")
    (tmp_path / "net.pdparams").write_bytes(pickle.dumps({"weight": print}, 2))
    with pytest.raises(FormatError, match="print"):
        fluid.load_dygraph(tmp_path / "net")
    with pytest.raises(AssertionError, match="empty"):
        fluid.save_dygraph(optimizer.SGD(0.1, []).state_dict(), tmp_path / "net")


def test_the_folders_of_1_5(tmp_path):
    def build_nested():
        net = dygraph.FC("net", 3)
        return net, optimizer.SGD(layers.exponential_decay(0.1, 1, 0.5))

    with dygraph.guard(fluid.CPUPlace()):
        net, trainer = build_nested()
        train(net, trainer, 2)
        dygraph.save_persistables(net.state_dict(), tmp_path, trainer)
        expected = train(net, trainer, 2)
    assert (tmp_path / "net" / "FC_0.w_0").is_file()
    with dygraph.guard(fluid.CPUPlace()):
        net, trainer = build_nested()
        weights, schedules = dygraph.load_persistables(tmp_path)
        net.load_dict(weights), trainer.load(schedules)
        assert train(net, trainer, 2) == expected
