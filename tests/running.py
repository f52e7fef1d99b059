"""Short ways to run the default programs in a test."""

import numpy as np

import paddle.fluid as fluid
from refluid.compiler import Options, optimized_graph
from refluid.runtime import settings

PLACE = fluid.CPUPlace()


def start():
    """Run the startup program, and return the executor."""
    executor = fluid.Executor(PLACE)
    executor.run(fluid.default_startup_program())
    return executor


def run(fetch, program=None, **feed):
    """The value of one variable, or a list of them for a list."""
    results = fluid.Executor(PLACE).run(program, feed, fetch)
    return results if isinstance(fetch, list) else results[0]


def sequences(rows, *lengths):
    return fluid.create_lod_tensor(np.asarray(rows), list(lengths), PLACE)


def stored(name):
    return np.array(fluid.global_scope().find_var(name).get_tensor())


def store(name, values):
    fluid.global_scope().var(name).get_tensor().set(np.asarray(values, "float32"), PLACE)


def planned(fetches, feeds, without=()):
    """The graph that would run, `without` the named passes."""
    names = [getattr(each, "name", each) for each in fetches]
    options = Options(disabled_passes=frozenset(without), verify=True)
    return optimized_graph(fluid.default_main_program().ir, list(feeds), names, options)


def planned_types(fetches, feeds, without=()):
    return [node.type for node in planned(fetches, feeds, without).walk()]


def assert_pass_changes_nothing(name, fetches, feed, steps=2, rtol=1e-4, atol=1e-5, zero_grad=()):
    """Take steps from the same state with and without a pass, and compare fetches and state.

    Training must move every parameter but those in `zero_grad`, which is True for all.
    """
    start()
    names = [var.name for var in fluid.default_main_program().list_vars() if var.persistable]
    trained = []
    if zero_grad is not True and any(
        op.type == "backward" for op in fluid.default_main_program().global_block().ops
    ):
        trained = [
            p.name
            for p in fluid.default_main_program().all_parameters()
            if p.trainable and p.name not in zero_grad
        ]
    initial = {each: stored(each) for each in names}

    def results(disabled):
        for each, values in initial.items():
            fluid.global_scope().var(each).get_tensor().set(values, PLACE)
        with settings.changed(disabled_passes=frozenset(disabled)):
            fetched = [value for _ in range(steps) for value in run(list(fetches), **feed)]
        unmoved = [each for each in trained if np.array_equal(stored(each), initial[each])]
        assert not unmoved, f"{unmoved} get no gradient, and are not in zero_grad"
        return fetched + [stored(each) for each in names]

    for with_pass, without in zip(results([]), results([name]), strict=True):
        np.testing.assert_allclose(with_pass, without, rtol=rtol, atol=atol)
