"""Run on PaddlePaddle 1.8.5, this records training programs with the results of four steps.

Each model gives its loss, its optimizer, and each feed with the lengths of its sequences.
"""

from pathlib import Path

import numpy as np

import paddle.fluid as fluid
from paddle.fluid import layers

RECORDING = Path(__file__).parent / "paddle" / "fluid" / "original_training.npz"
RANDOM = np.random.RandomState(0)


def floats(*s):
    return RANDOM.randn(*s).astype("float32")


def mlp():
    x = fluid.data("x", [None, 4])
    y = fluid.data("y", [None, 1], "int64")
    h = layers.fc(x, 6, act="relu")
    a, b = layers.split(layers.fc(h, 6, act="tanh") + h, 2)
    fr = layers.fc(x, 3)
    fr.stop_gradient = True
    z = layers.cast(layers.cast(layers.scale(a, 2.0), "float64"), "float32") * fr + layers.sums(
        [a, b]
    )
    return (
        layers.mean(layers.softmax_with_cross_entropy(layers.fc(z, 3), y)),
        fluid.optimizer.Adam(
            0.05,
            regularization=fluid.regularizer.L2Decay(0.01),
            grad_clip=fluid.clip.GradientClipByGlobalNorm(0.5),
        ),
        {"x": (floats(5, 4), []), "y": (RANDOM.randint(0, 3, (5, 1)), [])},
    )


def conv_net():
    x = fluid.data("x", [None, 2, 6, 6])
    y = fluid.data("y", [None, 1], "int64")
    h = layers.pool2d(
        layers.batch_norm(layers.conv2d(x, 4, 3, bias_attr=False), act="relu"), 2, pool_stride=2
    )
    h = layers.dropout(h, 0.3, seed=3)
    return (
        layers.mean(
            layers.cross_entropy(layers.fc(layers.reshape(h, [-1, 16]), 3, act="softmax"), y)
        ),
        fluid.optimizer.Momentum(layers.piecewise_decay([2], [0.1, 0.05]), 0.9),
        {"x": (floats(5, 2, 6, 6), []), "y": (RANDOM.randint(0, 3, (5, 1)), [])},
    )


def ids():
    return {"w": (RANDOM.randint(0, 9, (7, 1)), [[3, 4]])}


def embedded(s=True):
    return layers.embedding(
        fluid.data("w", [None, 1], "int64", 1), [9, 4], is_sparse=s, param_attr="t"
    )


def sparse_lstm():
    h, _ = layers.dynamic_lstm(layers.fc(embedded() + embedded(), 12), 12)
    return (
        layers.mean(layers.square(layers.fc(layers.sequence_pool(h, "max"), 1) - 1)),
        fluid.optimizer.Adagrad(0.1),
        ids(),
    )


def dynamic_rnn():
    e = embedded(False)
    r = layers.DynamicRNN()
    boot = layers.fc(layers.sequence_pool(e, "sum"), 3)
    with r.block():
        w = r.step_input(e)
        m = r.memory(init=boot, need_reorder=True)
        h = layers.fc([w, m], 3, act="tanh")
        r.update_memory(m, h)
        r.output(h)
    return (
        layers.mean(layers.square(layers.sequence_last_step(r()) - 1)),
        fluid.optimizer.SGD(0.3),
        ids(),
    )


def static_rnn():
    x = fluid.data("x", [3, 2, 4])
    e = layers.fc(x, 4, num_flatten_dims=2)
    r = layers.StaticRNN()
    with r.step():
        w = r.step_input(e)
        m = r.memory(shape=[-1, 3], batch_ref=w)
        h = layers.fc([w, m], 3, act="tanh")
        r.update_memory(m, h)
        r.step_output(h)
    return (
        layers.mean(layers.square(r() - 1)),
        fluid.optimizer.SGD(0.3),
        {"x": (floats(3, 2, 4), [])},
    )


def cond():
    x = fluid.data("x", [None, 4])
    h = layers.fc(x, 3)
    o = layers.cond(
        layers.mean(x) < 100, lambda: layers.fc(h, 2, act="tanh"), lambda: layers.fc(h, 2)
    )
    return layers.mean(layers.square(o - 1)), fluid.optimizer.SGD(0.3), {"x": (floats(5, 4), [])}


def error_clip():
    x = fluid.data("x", [None, 4])
    h = layers.fc(x, 3)
    h._set_error_clip(fluid.clip.ErrorClipByValue(0.01))
    return (
        layers.mean(layers.square(layers.fc(h, 2) - 1)),
        fluid.optimizer.SGD(0.3),
        {"x": (floats(5, 4), [])},
    )


def two_losses():
    x = fluid.data("x", [None, 4])
    h = layers.fc(x, 3)
    l1 = layers.mean(layers.square(h))
    l2 = layers.mean(layers.square(layers.fc(h, 2) - 1))
    fluid.backward.append_backward(l1)
    return l2, fluid.optimizer.SGD(0.3), {"x": (floats(5, 4), [])}


def penalty():
    x = fluid.data("x", [None, 4])
    x.stop_gradient = False
    h = layers.fc(x, 3, act="relu")
    (g,) = fluid.gradients(h, x)
    return layers.mean(layers.square(g)), fluid.optimizer.SGD(0.3), {"x": (floats(5, 4), [])}


def two_targets():
    x = fluid.data("x", [None, 4])
    x.stop_gradient = False
    h = layers.fc(x, 3)
    (g,) = fluid.gradients([layers.square(h), layers.leaky_relu(layers.fc(h, 2))], x)
    loss = layers.mean(layers.square(g)) + layers.mean(h)
    return loss, fluid.optimizer.SGD(0.01), {"x": (floats(5, 4), [])}


def weighted_target():
    x = fluid.data("x", [None, 4])
    x.stop_gradient = False
    h = layers.fc(x, 4, act="relu")
    (g,) = fluid.gradients([h, layers.square(x)], x, [layers.exp(x), None])
    g.stop_gradient = True
    return layers.mean(g * h), fluid.optimizer.SGD(0.01), {"x": (floats(5, 4), [])}


def recompute():
    x = fluid.data("x", [None, 4])
    h = layers.fc(x, 3, act="tanh")
    g = layers.fc(h, 3, act="tanh")
    o = fluid.optimizer.RecomputeOptimizer(fluid.optimizer.SGD(0.3))
    k = layers.fc(g, 3, act="tanh")
    o._set_checkpoints([h, k])
    return layers.mean(layers.square(layers.fc(k, 2) - 1)), o, {"x": (floats(5, 4), [])}


def state_of(program):
    names = [var.name for var in program.list_vars() if var.persistable]
    return {name: np.array(fluid.global_scope().find_var(name).get_tensor()) for name in names}


def feed_of(rows, lengths):
    return {
        name: fluid.create_lod_tensor(rows[name], lengths[name], fluid.CPUPlace())
        if name in lengths
        else rows[name]
        for name in rows
    }


def record(model):
    program, startup = fluid.Program(), fluid.Program()
    startup.random_seed = 1
    with fluid.program_guard(program, startup), fluid.unique_name.guard():
        loss, optimizer, feed = model()
        optimizer.minimize(loss)
    for op in (op for block in program.blocks for op in block.ops):
        op.desc.remove_attr("op_callstack")
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(startup)
    rows = {name: values for name, (values, _) in feed.items()}
    lengths = {name: levels for name, (_, levels) in feed.items() if levels}
    before = state_of(program)
    losses = [executor.run(program, feed_of(rows, lengths), [loss])[0] for _ in range(4)]
    data = np.frombuffer(program.desc.serialize_to_string(), "uint8")
    run = {"program": data, "loss": loss.name, "losses": losses}
    return {
        "run": run,
        "rows": rows,
        "lengths": lengths,
        "before": before,
        "after": state_of(program),
    }


if __name__ == "__main__":
    arrays = {}
    for model in (
        mlp,
        conv_net,
        sparse_lstm,
        dynamic_rnn,
        static_rnn,
        cond,
        error_clip,
        two_losses,
        penalty,
        recompute,
        two_targets,
        weighted_target,
    ):
        with fluid.scope_guard(fluid.Scope()):
            for part, values in record(model).items():
                arrays.update({f"{model.__name__} {part} {name}": values[name] for name in values})
    np.savez_compressed(RECORDING, **arrays)
