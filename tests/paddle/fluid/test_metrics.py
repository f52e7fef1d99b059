import numpy as np
import pytest

import paddle.fluid as fluid
from paddle.fluid import layers, metrics
from paddle.fluid.core import EnforceNotMet
from training_runs import started


def sequences(*lists):
    rows = np.array([item for each in lists for item in each], "int64").reshape(-1, 1)
    return fluid.create_lod_tensor(rows, [list(map(len, lists))], fluid.CPUPlace())


def tag_inputs():
    return [fluid.data(name, [None, 1], "int64", lod_level=1) for name in ("guess", "truth")]


def chunks_by_hand(sentences, tags, outside):
    found = []
    for number, sentence in enumerate(sentences):
        open_kind = None
        for position, label in enumerate(sentence):
            kind, tag = label // len(tags), tags[label % len(tags)]
            if kind == open_kind and tag not in "BS":
                found[-1][-1] = position
            elif kind != outside:
                found.append([kind, number, position, position])
            open_kind = None if tag in "ES" or kind == outside else kind
    return set(map(tuple, found))


@pytest.mark.parametrize(
    ("scheme", "tags"), [("IOB", "BI"), ("IOE", "IE"), ("IOBES", "BIES"), ("plain", "I")]
)
def test_chunk_counts_match_a_walk_through_random_tags(scheme, tags):
    random = np.random.default_rng(0)
    truth = [random.integers(0, 3 * len(tags) + 1, n) for n in random.integers(0, 9, 200)]
    guess = [np.where(random.random(len(each)) < 0.8, each, each[::-1]) for each in truth]
    counts = layers.chunk_eval(*tag_inputs(), scheme, 3, [1])[3:]
    got = started().run(None, {"guess": sequences(*guess), "truth": sequences(*truth)}, counts)
    found, wanted = (
        {chunk for chunk in chunks_by_hand(each, tags, 3) if chunk[0] != 1}
        for each in (guess, truth)
    )
    assert list(map(int, got)) == [len(found), len(wanted), len(found & wanted)]


@pytest.mark.parametrize("label", [-1, 5])
def test_chunk_eval_refuses_a_label_outside_the_scheme(label):
    scores = layers.chunk_eval(*tag_inputs(), "IOB", 2)
    with pytest.raises(EnforceNotMet, match=f"label.* {label}"):
        started().run(None, {"guess": sequences([0]), "truth": sequences([label])}, scores)


def auc_by_pairs(scores, labels):
    gaps = scores[labels == 1, None] - scores[labels == 0]
    return (np.sign(gaps).mean() + 1) / 2


def test_auc_over_all_batches_and_over_a_window():
    random = np.random.default_rng(0)
    scores, labels = random.integers(0, 9, (5, 20)) / 8, random.integers(0, 2, (5, 20))
    inputs = fluid.data("p", [None, 2]), fluid.data("y", [None, 1], "int64")
    overall, recent, _ = layers.auc(*inputs, num_thresholds=16, slide_steps=2)
    executor, metric = started(), metrics.Auc("auc")
    for end in range(1, 6):
        chances = np.stack([1 - scores[end - 1], scores[end - 1]], 1).astype("float32")
        feed = {"p": chances, "y": labels[end - 1, :, None]}
        got = executor.run(feed=feed, fetch_list=[overall, recent])
        metric.update(chances, feed["y"])
        start = max(end - 2, 0)
        assert float(got[0]) == pytest.approx(auc_by_pairs(scores[:end], labels[:end]))
        assert float(got[1]) == pytest.approx(auc_by_pairs(scores[start:end], labels[start:end]))
        assert metric.eval() == pytest.approx(float(got[0]))
    metric.reset()
    assert metric.eval() == 0
    with pytest.raises(EnforceNotMet, match="probabilities from 0 to 1"):
        executor.run(feed=feed | {"p": chances + 1}, fetch_list=[overall])
    with pytest.raises(NotImplementedError, match="curve='PR'"):
        layers.auc(*inputs, curve="PR")


def test_precision_and_recall_together():
    both = metrics.CompositeMetric()
    both.add_metric(metrics.Precision())
    both.add_metric(metrics.Recall())
    both.update(np.array([[0.9], [0.8], [0.2], [0.4], [0.1]]), np.array([1, 0, 1, 1, 0]))
    assert both.eval() == [1 / 2, 1 / 3]
    both.reset()
    assert both.eval() == [0, 0]


def test_scores_from_arrays_work_as_numbers():
    accuracy, mean = metrics.Accuracy(), fluid.average.WeightedAverage()
    for value, weight in [(0.5, np.array([1])), (1.0, 3)]:
        accuracy.update(np.array([value]), weight)
        mean.add(np.array([value]), weight)
    chunks, edits = metrics.ChunkEvaluator(), metrics.EditDistance("edits")
    chunks.update(np.array([4]), np.array([8]), np.array([3]))
    edits.update(np.array([[0.0], [3.0]]), np.array([2]))
    scores = accuracy.eval(), mean.eval(), *chunks.eval(), *edits.eval()
    assert list(map(float, scores)) == [0.875, 0.875, 0.75, 0.375, 0.5, 1.5, 0.5]
    assert ("%.3f " * 7) % scores == "".join(f"{score:.3f} " for score in scores)
    assert chunks.get_config()["states"]["num_label_chunks"] == 8
    chunks.reset()
    assert chunks.eval() == (0, 0, 0)
    for metric in (accuracy, mean, edits):
        metric.reset()
        with pytest.raises(ValueError, match="no data yet"):
            metric.eval()


def test_evaluators_total_their_batches_until_reset():
    inputs = tag_inputs()
    chunks = fluid.evaluator.ChunkEvaluator(*inputs, "IOB", 1)
    edits = fluid.evaluator.EditDistance(*inputs)
    executor = started()
    right = {"guess": sequences([0, 1]), "truth": sequences([0, 1])}
    executor.run(feed=right)
    executor.run(feed={"guess": sequences([0, 0, 0, 2]), "truth": sequences([0, 2, 2, 2])})
    np.testing.assert_allclose(chunks.eval(executor), [[0.5], [1], [2 / 3]])
    np.testing.assert_allclose(edits.eval(executor), [[0.25], [0.5]])
    chunks.reset(executor)
    executor.run(feed=right)
    np.testing.assert_allclose(chunks.eval(executor), [[1], [1], [1]])
    assert [state.name for state in edits.states] == [
        "edit_distance_0_0_total_distance",
        "edit_distance_0_1_seq_num",
        "edit_distance_0_2_instance_error",
    ]
