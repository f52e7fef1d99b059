"""Ways to train one small model. Run on Fluid 1.8.5, this file prints `fluid/training_runs.json`.

It uses only the public API and the syntax of Python 3.7.
"""

import json

import numpy as np

import paddle.fluid as fluid
from cases import sample
from paddle.fluid import clip, layers, optimizer, regularizer

STEPS = 5


def filled(name, *shape, **options):
    values = fluid.initializer.NumpyArrayInitializer(sample(*shape))
    return fluid.ParamAttr(name, values, **options)


def model(sparse=False, **weight_options):
    """A regression on embedded ids. The weight is made first, so that names are out of order."""
    weight = layers.create_parameter([3, 1], "float32", attr=filled("w", 3, 1, **weight_options))
    ids, target = fluid.data("ids", [None, 1], "int64"), fluid.data("target", [None, 1])
    rows = layers.embedding(ids, [8, 3], is_sparse=sparse, param_attr=filled("table", 8, 3))
    error = layers.mul(layers.tanh(rows), weight) - target
    return layers.mean(error * error), rows


def batch(step):
    """Ids that repeat, and that leave other rows out at each step."""
    ids = np.array([[step], [step + 1], [step], [7]], "int64") % 8
    return {"ids": ids, "target": 3 * sample(4, 1, seed=step)}


def started():
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    return executor


def value_of(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def using(make, sparse=False, before=None, **weight_options):
    def build():
        loss, rows = model(sparse, **weight_options)
        if before:
            before(rows)
        make().minimize(loss)
        return loss

    return build


def clipping(limit):
    return lambda: optimizer.SGD(0.5, grad_clip=limit)


def with_rate(schedule, *arguments):
    return using(lambda: optimizer.SGD(schedule(*arguments)))


def variable_betas():
    betas = [layers.create_global_var([1], each, "float32", True) for each in (0.7, 0.8)]
    return optimizer.Adam(0.1, *betas)


def averaged():
    loss = using(lambda: optimizer.SGD(0.1))()
    optimizer.ModelAverage(0.5, 2, 3)
    return loss


def moving_average():
    loss = using(lambda: optimizer.SGD(0.1))()
    steps = layers.learning_rate_scheduler._decay_step_counter()
    optimizer.ExponentialMovingAverage(0.25, steps).update()
    return loss


DENSE = {
    "Adamax": lambda: optimizer.Adamax(0.1, 0.8, 0.9),
    "Adadelta": lambda: optimizer.Adadelta(0.1, 1e-2, 0.8),
    "DecayedAdagrad": lambda: optimizer.DecayedAdagrad(0.1, 0.8),
    "Ftrl": lambda: optimizer.Ftrl(0.5, 0.1, 0.1),
    "Ftrl with another power": lambda: optimizer.Ftrl(0.5, 0.1, 0.1, -0.7),
    "LarsMomentum": lambda: optimizer.LarsMomentumOptimizer(0.5, 0.9, 0.2, 0.1),
}
ALSO_SPARSE = {
    "SGD": lambda: optimizer.SGD(0.1),
    "Momentum": lambda: optimizer.Momentum(0.1, 0.9, name="named"),
    "Nesterov": lambda: optimizer.Momentum(0.1, 0.9, use_nesterov=True),
    "Adagrad": lambda: optimizer.Adagrad(0.1, initial_accumulator_value=0.2),
    "Adam": lambda: optimizer.Adam(0.1),
    "lazy Adam": lambda: optimizer.Adam(0.1, lazy_mode=True),
    "Adam with variable betas": variable_betas,
    "RMSProp": lambda: optimizer.RMSProp(0.05, momentum=0.5),
    "centered RMSProp": lambda: optimizer.RMSProp(0.05, centered=True),
    "Lamb": lambda: optimizer.Lamb(0.1, exclude_from_weight_decay_fn=lambda p: p.name == "w"),
    "L1": lambda: optimizer.SGD(0.1, regularization=regularizer.L1Decay(0.3)),
    "L2": lambda: optimizer.Adagrad(0.1, regularization=regularizer.L2Decay(0.3)),
    "clip by value": clipping(clip.GradientClipByValue(0.2, -0.1)),
    "clip by norm": clipping(clip.GradientClipByNorm(0.3)),
    "clip by global norm": clipping(clip.GradientClipByGlobalNorm(1.0)),
    "clip the table only": clipping(
        clip.GradientClipByGlobalNorm(0.2, need_clip=lambda param: param.name == "table")
    ),
}
RUNS = {name: using(make) for name, make in {**DENSE, **ALSO_SPARSE}.items()}
RUNS.update({f"{name}, sparse": using(make, sparse=True) for name, make in ALSO_SPARSE.items()})
RUNS.update(
    {
        "a parameter's own rate": using(ALSO_SPARSE["Adam"], learning_rate=0.25),
        "a parameter's own decay": using(ALSO_SPARSE["L1"], regularizer=regularizer.L2Decay(1.0)),
        "a frozen parameter": using(ALSO_SPARSE["Momentum"], trainable=False),
        "set_gradient_clip, then decay": using(
            ALSO_SPARSE["L2"],
            before=lambda _: clip.set_gradient_clip(clip.GradientClipByGlobalNorm(0.5)),
        ),
        "error clip": using(
            ALSO_SPARSE["SGD"], before=lambda rows: rows._set_error_clip(clip.ErrorClipByValue(0.1))
        ),
        "piecewise_decay": with_rate(layers.piecewise_decay, [1, 3], [0.3, 0.2, 0.1]),
        "linear_lr_warmup": with_rate(layers.linear_lr_warmup, 0.1, 3, 0.0, 0.3),
        "noam_decay": with_rate(layers.noam_decay, 16, 2),
        "ModelAverage": averaged,
        "ExponentialMovingAverage": moving_average,
    }
)


def outcome(build):
    """The losses, and for each persistable variable its shape and a weighted sum of its values."""
    with fluid.program_guard(fluid.Program(), fluid.Program()):  # noqa: SIM117
        with fluid.unique_name.guard(), fluid.scope_guard(fluid.Scope()):
            loss = build()
            executor = started()
            losses = [executor.run(feed=batch(i), fetch_list=[loss])[0] for i in range(STEPS)]
            found = {"losses": [float(f"{each[0]:.6g}") for each in losses]}
            for var in fluid.default_main_program().list_vars():
                if var.persistable and var.name not in ("feed", "fetch"):
                    values = value_of(var.name)
                    digest = (values * sample(*values.shape, low=1, high=2)).sum()
                    found[var.name] = [*values.shape, float(f"{digest:.6g}")]
    return found


if __name__ == "__main__":
    rows = [f"{json.dumps(name)}: {json.dumps(outcome(build))}" for name, build in RUNS.items()]
    print("{\n" + ",\n".join(rows) + "\n}")
