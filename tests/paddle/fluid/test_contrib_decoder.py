"""The expected values are those of Fluid 1.8.5, except with another `end_id` than 1."""

import numpy as np
import pytest

from paddle import fluid
from paddle.fluid import layers
from paddle.fluid.contrib.decoder import BeamSearchDecoder, InitState, StateCell, TrainingDecoder


def new_cell():
    context = fluid.data("context", [None, 4])
    first = {"h": InitState(context, need_reorder=True)}
    cell = StateCell({"word": None, "context": None}, first, "h")

    @cell.state_updater
    def step(cell):
        inputs = [cell.get_state("h"), cell.get_input("word"), cell.get_input("context")]
        cell.set_state("h", layers.fc(inputs, 4, act="tanh"))

    return cell, context


def run(feed, fetches, steps=1):
    executor, program = fluid.Executor(fluid.CPUPlace()), fluid.default_main_program()
    executor.run(fluid.default_startup_program())
    random = np.random.RandomState(3)
    for parameter in sorted(program.global_block().all_parameters(), key=lambda x: x.name):
        values = random.randn(*parameter.shape).astype("float32")
        fluid.global_scope().find_var(parameter.name).get_tensor().set(values, fluid.CPUPlace())
    feed["context"] = random.randn(2, 4).astype("float32")
    return [executor.run(program, feed, fetches, return_numpy=False) for _ in range(steps)]


def sequences(rows, lengths):
    return fluid.create_lod_tensor(np.array(rows)[:, None], lengths, fluid.CPUPlace())


def training_losses():
    cell, context = new_cell()
    ids = fluid.data("ids", [None, 1], "int64", lod_level=1)
    words, decoder = layers.embedding(ids, [6, 3]), TrainingDecoder(cell)
    with decoder.block():
        inputs = {"word": decoder.step_input(words), "context": decoder.static_input(context)}
        cell.compute_state(inputs)
        decoder.output(layers.fc(cell.out_state(), 6, act="softmax"))
        cell.update_states()
    loss = layers.mean(layers.cross_entropy(decoder(), ids))
    fluid.optimizer.SGD(0.3).minimize(loss)
    results = run({"ids": sequences([1, 2, 3, 4, 5], [[2, 3]])}, [loss], 3)
    return [np.array(loss).item() for (loss,) in results]


def search(end_id):
    cell, context = new_cell()
    ids = fluid.data("ids", [None, 1], "int64", lod_level=2)
    scores = fluid.data("scores", [None, 1], lod_level=2)
    decoder = BeamSearchDecoder(
        cell, ids, scores, 6, 3, {"context": context}, 3, max_len=4, beam_size=2, end_id=end_id
    )
    decoder.decode()
    lengths = [[1, 1], [1, 1]]
    feed = {"ids": sequences([0, 0], lengths), "scores": sequences(np.float32([0, 0]), lengths)}
    ((ids, scores),) = run(feed, decoder())
    return np.array(ids).tolist(), ids.recursive_sequence_lengths(), np.array(scores)


def test_a_training_decoder_learns():
    np.testing.assert_allclose(training_losses(), [3.018238, 2.310431, 2.021590], rtol=1e-5)


def test_a_search_gives_each_source_its_best_paths():
    ids, lengths, scores = search(end_id=1)
    assert ids == [0, 3, 3, 3, 3, 0, 5, 3, 3, 3, 0, 3, 3, 3, 3, 0, 3, 3, 3, 5]
    assert lengths == [[2, 2], [5, 5, 5, 5]]
    np.testing.assert_allclose(scores[4::5], [-1.697643, -2.413084, -1.465755, -2.735887], 1e-5)


def test_a_path_stops_at_end_id():
    ids, lengths, _ = search(end_id=3)
    for path in np.split(np.array(ids), np.cumsum(lengths[1])[:-1]):
        assert path[-1] == 3 and 3 not in path[:-1]


def test_misuse_is_named():
    cell, _ = new_cell()
    decoder = TrainingDecoder(cell)
    with pytest.raises(ValueError, match="another decoder"):
        TrainingDecoder(cell)
    with pytest.raises(ValueError, match="inside"):
        decoder.output()
    with pytest.raises(ValueError, match="after its block"):
        decoder()
    with pytest.raises(ValueError, match="no inputs"):
        cell.compute_state({"x": None})
