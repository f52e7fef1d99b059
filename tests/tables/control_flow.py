import numpy as np

import paddle.fluid.layers as L
from cases import Case, ragged, sample
from paddle.fluid.layers import control_flow as flow


def column(*values):
    return [[float(value)] for value in values]


def index(value):
    return L.fill_constant([1], "int64", value)


def flags(*values):
    return np.array(values, bool).reshape(-1, 1)


def two_items(a, b):
    return L.array_write(b, index(1), L.array_write(a, index(0), L.create_array("float32")))


def overwritten(a, b):
    array = two_items(a, a)
    first = L.array_read(array, index(0))
    L.array_write(b, index(0), array)
    return first, L.array_read(array, index(0)), L.array_length(array)


def a_step(step, level=0):
    def layer(x):
        table = flow.lod_rank_table(x, level)
        steps = flow.lod_tensor_to_array(x, table)
        whole = flow.array_to_lod_tensor(steps, table)
        return L.array_read(steps, index(step)), whole, flow.max_sequence_len(table)

    return layer


def ranked_then_shrunk(x, memory):
    table = flow.lod_rank_table(x)
    ranked = L.reorder_lod_tensor_by_rank(memory, table)
    return ranked, flow.shrink_memory(ranked, index(1), table)


def split_and_merge(level):
    def layer(x, mask):
        chosen, others = flow.split_lod_tensor(x, mask, level)
        return chosen, others, flow.merge_lod_tensor(chosen * 2.0, others, x, mask, level)

    return layer


def power(x, turns):
    _, result = L.while_loop(
        lambda i, _: i < turns, lambda i, y: [L.increment(i), y * x], [index(0), L.assign(x)]
    )
    return result


def triangle(x):
    """Multiplies by x once for each pair j < i < 4 with j odd, and adds x for the others."""

    def outer(i, y):
        def inner(j, z):
            z = L.cond(j % index(2) == index(1), lambda: z * x, lambda: z + x)
            return L.increment(j, in_place=False), z

        return L.increment(i, in_place=False), L.while_loop(
            lambda j, _: j < i, inner, [index(0), y]
        )[1]

    return L.while_loop(lambda i, _: i < index(4), outer, [index(0), L.assign(x)])[1]


def switched(x, key):
    out = L.assign(x)
    with L.Switch() as switch:
        with switch.case(key < index(1)):
            L.assign(x * 2.0, out)
        with switch.case(key < index(2)):
            L.assign(x * 3.0, out)
        with switch.default():
            L.assign(x * x, out)
    return out


def unless_empty(x, gate):
    out = L.assign(x)
    with flow.ConditionalBlock([gate]).block():
        L.assign(x * x, out)
        L.assign(gate)
    return out, L.is_empty(gate)


def by_row(x, mask):
    branch = L.IfElse(mask)
    with branch.true_block():
        branch.output(L.square(branch.input(x)))
    with branch.false_block():
        branch.output(branch.input(x) * -1.0)
    return branch()


def routed(x, mask):
    outputs = [L.create_tensor("float32") for _ in range(2)]
    for each in outputs:
        L.assign(x * 3.0, each)
    flow.select_output(x, outputs, mask)
    return [*outputs, flow.select_input(outputs, mask)]


def static_products(x, start):
    rnn = L.StaticRNN()
    with rnn.step():
        step = rnn.step_input(x)
        product, total = rnn.memory(start), rnn.memory(shape=[-1, 3], batch_ref=step, init_value=1)
        product_now, total_now = product * step, total + step
        rnn.update_memory(product, product_now)
        rnn.update_memory(total, total_now)
        rnn.output(product_now, total_now)
    return rnn()


def running_product(x, start=None):
    rnn = L.DynamicRNN()
    with rnn.block():
        step = rnn.step_input(x)
        before = rnn.memory(start, [1], 1.0, need_reorder=True, dtype=x.dtype)
        product = step * before
        rnn.update_memory(before, product)
        rnn.output(product)
    return rnn()


def with_context(x, context):
    rnn = L.DynamicRNN()
    with rnn.block():
        step = rnn.step_input(x)
        rnn.output(step * L.sequence_pool(rnn.static_input(context), "sum"))
    return rnn()


def nested_products(x):
    rnn = L.DynamicRNN()
    with rnn.block():
        rnn.output(running_product(rnn.step_input(x)))
    return rnn()


def search(**options):
    def layer(pre_ids, pre_scores, scores, ids=None):
        return L.beam_search(
            pre_ids, pre_scores, ids, scores, 2, end_id=0, return_parent_idx=True, **options
        )

    return layer


def decode(**steps):
    ids, scores = L.create_array("int64"), L.create_array("float32")
    for step in range(len(steps) // 2):
        L.array_write(steps[f"ids{step}"], index(step), ids)
        L.array_write(steps[f"scores{step}"], index(step), scores)
    return L.beam_search_decode(ids, scores, beam_size=2, end_id=0)


def selections(*steps):
    inputs = {}
    for step, (ids, scores, lengths) in enumerate(steps):
        inputs[f"ids{step}"] = ragged([[each] for each in ids], lengths)
        inputs[f"scores{step}"] = ragged(column(*scores), lengths)
    return inputs


A, B, STEPS = sample(2, 3), sample(2, 3, seed=1), sample(4, 2, 3)
FLAT = ragged(column(1, 2, 3, 4, 5, 6), [2, 0, 3, 1])
NESTED = ragged(column(1, 2, 3, 4, 5, 6), [[1, 2], [2, 1, 3]])
TWO_SOURCES = [[2, 2], [1, 1, 1, 1]]

CASES = [
    Case(
        "increment cuts its step for an integer",
        layer=lambda i, x: (L.increment(i, 2.9, False), L.increment(x, 0.5, False)),
        inputs={"i": [3], "x": [1.0]},
        outputs={"i": [5], "x": [1.5]},
    ),
    Case(
        "overwriting an item leaves what was read before",
        layer=overwritten,
        inputs={"a": A, "b": B},
        outputs={"before": A, "after": B, "length": [2]},
    ),
    Case(
        "an array is concatenated, with the sizes of its items",
        layer=lambda a, b: L.tensor_array_to_tensor(two_items(a, b)),
        inputs={"a": A, "b": B[:, :1]},
        outputs={"out": np.hstack([A, B[:, :1]]), "sizes": np.array([3, 1], "int32")},
    ),
    Case(
        "an array is stacked",
        layer=lambda a, b: L.tensor_array_to_tensor(two_items(a, b), 1, use_stack=True)[0],
        inputs={"a": A, "b": B},
        outputs={"out": np.stack([A, B], 1)},
    ),
    Case(
        "arrays are added item by item",
        layer=lambda a, b: L.concat(L.sums([two_items(a, b), L.array_write(b, index(0))])),
        inputs={"a": A, "b": B},
        outputs={"out": np.vstack([A + B, B])},
    ),
    Case(
        "a step has the running sequences, longest first",
        layer=a_step(1),
        inputs={"x": FLAT},
        outputs={"step": column(4, 2), "whole": FLAT, "longest": [3]},
    ),
    Case(
        "a step of nested sequences holds sequences",
        layer=a_step(0),
        inputs={"x": NESTED},
        outputs={"step": ragged(column(3, 1, 2), [1, 2]), "whole": NESTED, "longest": [2]},
    ),
    Case(
        "a rank table of the inner level keeps the outer one",
        layer=a_step(1, level=1),
        inputs={"x": NESTED},
        outputs={"step": column(5, 2), "whole": NESTED, "longest": [3]},
    ),
    Case(
        "rows are ranked, and shrink to the running sequences",
        layer=ranked_then_shrunk,
        inputs={"x": FLAT, "memory": column(1, 2, 3, 4)},
        outputs={"ranked": column(3, 1, 4, 2), "shrunk": column(3, 1)},
        no_grad=["x"],
    ),
    Case(
        "sequences are ranked and shrink whole",
        layer=ranked_then_shrunk,
        inputs={"x": FLAT, "memory": ragged(column(1, 2, 3, 4, 5), [1, 1, 2, 1])},
        outputs={
            "ranked": ragged(column(3, 4, 1, 5, 2), [2, 1, 1, 1]),
            "shrunk": ragged(column(3, 4, 1), [2, 1]),
        },
        no_grad=["x"],
    ),
    Case(
        "a mask splits and merges whole sequences",
        layer=split_and_merge(0),
        inputs={"x": ragged(column(1, 2, 3, 4), [2, 1, 1]), "mask": flags(1, 0, 1)},
        outputs={
            "true": ragged(column(1, 2, 4), [2, 1]),
            "false": ragged(column(3), [1]),
            "merged": ragged(column(2, 4, 3, 8), [2, 1, 1]),
        },
    ),
    Case(
        "a mask splits and merges the inner level",
        layer=split_and_merge(1),
        inputs={"x": NESTED, "mask": flags(0, 1, 0)},
        outputs={
            "true": ragged(column(3), [1]),
            "false": ragged(column(1, 2, 4, 5, 6), [2, 3]),
            "merged": ragged(column(1, 2, 6, 4, 5, 6), NESTED.lengths),
        },
    ),
    *(
        Case(
            f"a loop of {turns} turns",
            layer=power,
            inputs={"x": A, "turns": [turns]},
            outputs={"out": A ** (turns + 1)},
        )
        for turns in (0, 3)
    ),
    Case(
        "a branch in a loop in a loop",
        layer=triangle,
        inputs={"x": A},
        outputs={"out": (3 * A * A + A) * A + A},
    ),
    *(
        Case(
            f"{name} takes branch {key}",
            layer=layer,
            inputs={"x": A, "key": [key]},
            outputs={"out": expected},
        )
        for key, expected in enumerate([A * 2, A * 3, A * A])
        for name, layer in {
            "Switch": switched,
            "case": lambda x, key: L.case(
                [(key < index(1), lambda: x * 2.0), (key < index(2), lambda: x * 3.0)],
                lambda: x * x,
            ),
            "switch_case": lambda x, key: L.switch_case(
                key, {7: lambda: x * x, 1: lambda: x * 3.0, 0: lambda: x * 2.0}
            ),
        }.items()
    ),
    *(
        Case(
            f"a conditional block on {rows} rows",
            layer=unless_empty,
            inputs={"x": A, "gate": np.ones((rows, 1), "int64")},
            outputs={"out": A * A if rows else A, "empty": [rows == 0]},
        )
        for rows in (0, 2)
    ),
    *(
        Case(
            f"IfElse with the flags {mask}",
            layer=by_row,
            inputs={"x": A, "mask": flags(*mask)},
            outputs={"out": np.where(flags(*mask), A * A, -A)},
        )
        for mask in ([0, 1], [1, 1])
    ),
    Case(
        "select_output writes one output and leaves the other",
        layer=routed,
        inputs={"x": A, "mask": np.array([1], "int32")},
        outputs={"first": A * 3, "second": A, "selected": A},
    ),
    Case(
        "StaticRNN with a given and a constant memory",
        layer=static_products,
        inputs={"x": STEPS, "start": A},
        outputs={"products": STEPS.cumprod(0) * A, "totals": STEPS.cumsum(0) + 1},
    ),
    Case(
        "DynamicRNN skips an empty sequence",
        layer=running_product,
        inputs={"x": FLAT},
        outputs={"out": ragged(column(1, 2, 3, 12, 60, 6), FLAT.lengths)},
    ),
    Case(
        "DynamicRNN reorders a given memory",
        layer=running_product,
        inputs={"x": ragged(column(1, 2, 3), [1, 0, 2]), "start": column(-1, 9, 2)},
        outputs={"out": ragged(column(-1, 4, 12), [1, 0, 2])},
    ),
    Case(
        "DynamicRNN gives each sequence its static input",
        layer=with_context,
        inputs={"x": ragged(column(1, 2, 3), [1, 2]), "context": ragged(column(1, 2, 5), [2, 1])},
        outputs={"out": ragged(column(3, 10, 15), [1, 2])},
    ),
    Case(
        "one DynamicRNN inside another",
        layer=nested_products,
        inputs={"x": NESTED},
        outputs={"out": ragged(column(1, 2, 3, 4, 20, 120), NESTED.lengths)},
    ),
    Case(
        "beam_search carries an ended prefix, and drops a source that has ended",
        layer=search(),
        inputs={
            "pre_ids": [[4], [0], [0], [0]],
            "pre_scores": column(0.1, 0.5, 0.3, 0.2),
            "ids": [[7, 8], [5, 6], [5, 6], [5, 6]],
            "scores": ragged([[0.4, 0.6], [9, 9], [9, 9], [9, 9]], TWO_SOURCES),
        },
        outputs={
            "ids": ragged([[8], [0]], [[2, 2], [1, 1, 0, 0]]),
            "scores": ragged(column(0.6, 0.5), [[2, 2], [1, 1, 0, 0]]),
            "parents": np.array([0, 1], "int32"),
        },
        no_grad=True,
    ),
    Case(
        "beam_search accumulates probabilities, and breaks ties by prefix and column",
        layer=search(is_accumulated=False),
        inputs={
            "pre_ids": [[1], [2], [3], [4]],
            "pre_scores": column(0, 0, 0, -9),
            "scores": ragged([[0.5] * 3, [0.1, 0.5, 0.5], [1] * 3, [1] * 3], TWO_SOURCES),
        },
        outputs={
            "ids": ragged([[1], [2], [0], [2]], [[2, 2], [0, 2, 2, 0]]),
            "scores": ragged(column(*np.log([0.5, 0.5, 1, 1])), [[2, 2], [0, 2, 2, 0]]),
            "parents": np.array([1, 1, 2, 2], "int32"),
        },
        no_grad=True,
    ),
    Case(
        "beam_search_decode puts the best first, and keeps one end mark",
        layer=decode,
        inputs=selections(
            ([1, 1], [0, 0], [[1, 1], [1, 1]]),
            ([0, 3, 4, 5], [1, 2, 3, 4], [[1, 1], [2, 2]]),
            ([0, 6, 0, 0], [1, 5, 7, 6], [[2, 2], [1, 1, 1, 1]]),
            ([0, 7], [1, 8], [[2, 2], [1, 1, 0, 0]]),
        ),
        outputs={
            "ids": ragged([1, 3, 6, 7, 1, 0, 1, 4, 0, 1, 5, 0], [[2, 2], [4, 2, 3, 3]]),
            "scores": ragged([0.0, 2, 5, 8, 0, 1, 0, 3, 7, 0, 4, 6], [[2, 2], [4, 2, 3, 3]]),
        },
        no_grad=True,
    ),
    Case(
        "gather_tree follows each beam's parents",
        layer=L.gather_tree,
        inputs={"ids": [[[1, 2]], [[3, 4]], [[5, 6]]], "parents": [[[0, 0]], [[1, 0]], [[1, 0]]]},
        outputs={"out": [[[1, 2]], [[4, 3]], [[5, 6]]]},
    ),
    Case(
        "Print passes its input on",
        layer=lambda x: L.Print(x, first_n=1),
        inputs={"x": FLAT},
        outputs={"out": FLAT},
    ),
]
