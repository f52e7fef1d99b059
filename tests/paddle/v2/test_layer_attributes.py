"""Which layers apply dropout and error clipping."""

import pytest

import paddle.v2 as paddle
from paddle.v2 import layer
from paddle.v2.attr import Extra
from v2_checks import close, dense, gradients_of, random_parameters, sequences

SAMPLES = list(zip(sequences(12, 2, 3)))

APPLY = {
    "addto": lambda x, **extra: layer.addto(x, **extra),
    "batch_norm": lambda x, **extra: layer.batch_norm(x, use_global_stats=False, **extra),
    "concat": lambda x, **extra: layer.concat([x, x], **extra),
    "factorization_machine": lambda x, **extra: layer.factorization_machine(x, 2, **extra),
    "fc": lambda x, **extra: layer.fc(x, 2, **extra),
    "first_seq": layer.first_seq,
    "img_conv": lambda x, **extra: layer.img_conv(x, 1, 2, num_channels=3, **extra),
    "last_seq": layer.last_seq,
    "lstmemory": layer.lstmemory,
    "mixed": lambda x, **extra: layer.mixed(input=layer.identity_projection(x), **extra),
    "multiplex": lambda x, **extra: layer.multiplex([layer.max_id(layer.fc(x, 1)), x, x], **extra),
    "pooling": layer.pooling,
    "repeat": lambda x, **extra: layer.repeat(x, 2, **extra),
    "row_conv": lambda x, **extra: layer.row_conv(x, 2, **extra),
    "selective_fc": lambda x, **extra: layer.selective_fc(x, 2, **extra),
    "tensor": lambda x, **extra: layer.tensor(x, x, 2, **extra),
    "seq_concat": lambda x, **extra: layer.seq_concat(x, x, **extra),
    "seq_reshape": lambda x, **extra: layer.seq_reshape(x, 6, **extra),
}
IGNORE = {
    "cos_sim": lambda x, **extra: layer.cos_sim(x, x + 1, **extra),
    "expand": lambda x, **extra: layer.expand(layer.last_seq(x), x, **extra),
    "grumemory": layer.grumemory,
    "gru_group": lambda x, layer_attr: paddle.networks.gru_group(x, gru_layer_attr=layer_attr),
    "img_pool": lambda x, **extra: layer.img_pool(x, 2, num_channels=3, **extra),
    "lstm_step": lambda x, **extra: layer.lstm_step(x, layer.fc(x, 3), **extra),
    "recurrent": layer.recurrent,
    "slope_intercept": layer.slope_intercept,
}


def output_and_gradient(make, extra):
    output = make(layer.addto(dense("x", 12, 1), name="in", bias_attr=True), layer_attr=extra)
    cost = layer.sum_cost(output)
    parameters, _ = random_parameters(cost)
    values = paddle.infer(output, parameters, SAMPLES)
    return values, gradients_of(cost, parameters, SAMPLES)["_in.wbias"]


@pytest.mark.parametrize("name", APPLY)
def test_layers_that_apply_them(name):
    values, gradient = output_and_gradient(APPLY[name], None)
    close(output_and_gradient(APPLY[name], Extra(drop_rate=0.25))[0], 0.75 * values)
    close(output_and_gradient(APPLY[name], Extra(error_clipping_threshold=0.5))[1], gradient / 2)


@pytest.mark.parametrize("name", IGNORE)
def test_other_layers_refuse_them_unless_they_are_shared(name):
    extra = Extra(drop_rate=0.25, error_clipping_threshold=0.5)
    with pytest.raises(NotImplementedError, match="does not apply drop_rate"):
        output_and_gradient(IGNORE[name], extra)
    layer.addto(dense("other", 1), layer_attr=extra)
    for got, wanted in zip(*(output_and_gradient(IGNORE[name], each) for each in (extra, None))):
        close(got, wanted)
