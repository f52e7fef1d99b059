import io

import numpy as np
import pytest

import paddle.fluid as fluid
import paddle.v2 as paddle
from cases import sample
from paddle.v2 import activation, event, layer
from v2_checks import close, costs, dense, integers, random_parameters, softmax, train

X = sample(6, 3)
LABELS = (X[:, 0] > 0).astype(int).tolist()
SAMPLES = list(zip(X, LABELS))


def classifier():
    guess = layer.fc(dense("x", 3), 2, activation.Softmax(), name="guess")
    return guess, layer.classification_cost(guess, integers("label", 2))


def test_events_costs_and_metrics():
    _, cost = classifier()
    parameters, (w, b) = random_parameters(cost)
    still = paddle.optimizer.Momentum(learning_rate=0)
    trainer, events = train(cost, parameters, [SAMPLES[:4], SAMPLES[4:]], still)
    batch = [event.BeginIteration, event.EndForwardBackward, event.EndIteration]
    assert list(map(type, events)) == [event.BeginPass, *batch, *batch, event.EndPass]

    chances = softmax(X @ w + b)
    losses, wrong = -np.log(chances[range(6), LABELS]), chances.argmax(1) != LABELS
    close(costs(events), [losses[:4].mean(), losses[4:].mean()])
    errors = [each.metrics["classification_error_evaluator"] for each in events[-2:]]
    close(errors, [wrong[4:].mean(), wrong.mean()])
    close(events[-1].gm.getLayerOutputs("guess")["guess"]["value"], chances[4:])
    close(trainer.test(lambda: [SAMPLES[:4], SAMPLES[4:]]).cost, losses.mean())


@pytest.mark.parametrize("feeding", [{"label": 0, "x": 2}, ["label", "unused", "x"]])
def test_feeding_chooses_columns(feeding):
    guess, cost = classifier()
    parameters, (w, b) = random_parameters(cost)
    samples = [(label, None, x) for x, label in SAMPLES]
    close(paddle.infer(guess, parameters, samples, feeding), softmax(X @ w + b))


def test_a_bad_sample_names_its_data_layer():
    _, cost = classifier()
    parameters = paddle.parameters.create(cost)
    for bad, name in [((X[0], 2), "'label'"), ((X[0, :2], 1), "'x'")]:
        with pytest.raises(ValueError, match=name):
            train(cost, parameters, [[bad]])


def test_a_network_is_written_for_inference_and_read_back():
    guess, _ = classifier()
    parameters, (w, b) = random_parameters(guess)
    file = io.BytesIO()
    paddle.topology.Topology(guess).serialize_for_inference(file)
    inference = paddle.inference.Inference(parameters, fileobj=io.BytesIO(file.getvalue()))
    close(inference.infer(list(zip(X))), softmax(X @ w + b))


def test_layers_are_found_by_name():
    guess, cost = classifier()
    assert layer.get_layer("guess") is paddle.topology.Topology(cost).get_layer("guess") is guess
    assert isinstance(guess, layer.LayerOutput)
    assert "guess: " in str(layer.parse_network(cost))


def test_a_trained_network_is_served_as_a_fluid_model(tmp_path):
    states = paddle.networks.simple_lstm(layer.embedding(integers("words", 5, 1), 4), 4)
    guess = layer.fc(layer.last_seq(states), 2, activation.Softmax())
    cost = layer.classification_cost(guess, integers("label", 2))
    parameters, samples = paddle.parameters.create(cost), [([1, 2, 3], 0), ([4, 0], 1)]
    _, events = train(cost, parameters, [samples] * 30, paddle.optimizer.Adam(learning_rate=0.05))
    assert costs(events)[-1] < costs(events)[0] / 10

    inference = paddle.inference.Inference(parameters, guess)
    assert inference.save_inference_model(tmp_path) == ["words"]
    predictor = fluid.core.create_paddle_predictor(fluid.core.AnalysisConfig(str(tmp_path)))
    words = fluid.core.PaddleTensor(np.c_[[1, 2, 3, 4, 0]])
    words.lod = [[0, 3, 5]]
    close(predictor.run([words])[0].as_ndarray(), inference.infer(samples))
