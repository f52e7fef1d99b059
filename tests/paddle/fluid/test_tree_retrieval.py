import numpy as np

import paddle.fluid as fluid


def test_negatives_are_distinct_and_even_among_the_other_nodes():
    def fixed(values):
        initializer = fluid.initializer.NumpyArrayInitializer(np.array(values, "int32"))
        return fluid.ParamAttr(initializer=initializer)

    x = fluid.data("x", [None, 1], "int32")
    paths, nodes = fixed([[1, 5]]), fixed(np.arange(1, 8)[:, None])
    drawn, _, _ = fluid.contrib.layers.tdm_sampler(x, [0, 2], [2, 5], 1, paths, nodes, seed=1)
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    (rows,) = executor.run(feed={"x": np.zeros((4000, 1), "int32")}, fetch_list=[drawn[1]])
    positive, first, second = rows[:, :, 0].T
    assert (positive == 5).all() and (first != second).all()
    for column in first, second:
        shares = np.bincount(column, minlength=8) / len(column)
        np.testing.assert_allclose(shares, [0, 0, 0, 0.25, 0.25, 0, 0.25, 0.25], atol=0.03)


def test_a_tree_set_as_int32_in_an_int64_parameter_is_saved_and_loaded(tmp_path):
    x = fluid.data("x", [None], "int64")
    children, _ = fluid.contrib.layers.tdm_child(x, 3, 1, "tree", "int64")
    executor = fluid.Executor(fluid.CPUPlace())
    executor.run(fluid.default_startup_program())
    tree = np.array([[0, 0, 0, 0], [0, 0, 0, 2], [9, 1, 1, 0]], "int32")
    fluid.global_scope().find_var("tree").get_tensor().set(tree, fluid.CPUPlace())
    fluid.io.save_persistables(executor, str(tmp_path))
    with fluid.scope_guard(fluid.Scope()):
        fluid.io.load_persistables(executor, str(tmp_path))
        (found,) = executor.run(feed={"x": np.array([1, 2])}, fetch_list=[children])
    assert (found.tolist(), found.dtype) == ([[2], [0]], "int64")
