import paddle.fluid as fluid
from cases import Case, sample
from paddle.fluid import layers
from paddle.fluid.contrib.layers import basic_gru, basic_lstm

X, LENGTHS, HIDDEN = sample(2, 3, 2), [3, 1], sample(2, 2)
VOCABULARY, END = 4, 1


def dtype_of(x):
    return "float64" if x.dtype == fluid.core.VarDesc.VarType.FP64 else "float32"


def from_zeros(cell, x, lengths, **options):
    zeros = cell.get_initial_states(x, dtype=dtype_of(x))
    return layers.utils.flatten(layers.rnn(cell, x, zeros, lengths, **options))


def gru(like, *arguments):
    return layers.GRUCell(2, *arguments, dtype=dtype_of(like))


def lstm(like, **options):
    return layers.LSTMCell(2, dtype=dtype_of(like), **options)


def embedder(like):
    return lambda ids: fluid.embedding(
        ids, [VOCABULARY, 2], param_attr="embedding", dtype=dtype_of(like)
    )


def logits(x):
    return -8 * layers.fc(x, VOCABULARY, len(x.shape) - 1, "output_w", False)


def beam_search(hidden, **options):
    # 1.8.5 needs a batch of unknown size here.
    hidden = layers.slice(hidden, [0], [0], [layers.shape(hidden)[0]])
    decoder = layers.BeamSearchDecoder(gru(hidden), 0, END, 3, embedder(hidden), logits)
    ids, states, lengths = layers.dynamic_decode(decoder, hidden, 3, return_length=True, **options)
    return ids, states.log_probs, states.lengths, lengths


def teacher_forcing(x, lengths):
    cell = lstm(x)
    decoder = layers.BasicDecoder(cell, layers.TrainingHelper(x, lengths))
    outputs, states = layers.dynamic_decode(
        decoder, cell.get_initial_states(x, dtype=dtype_of(x)), impute_finished=True
    )
    return outputs.cell_outputs, outputs.sample_ids, states[1]


def generate(helper, hidden):
    decoder = layers.BasicDecoder(gru(hidden), helper, logits)
    outputs, _, lengths = layers.dynamic_decode(decoder, hidden, 3, return_length=True)
    return outputs.sample_ids, lengths


CASES = [
    Case(
        "a GRU cell keeps its state past a sequence's end",
        layer=lambda x, lengths: from_zeros(gru(x), x, lengths),
        inputs={"x": X, "lengths": LENGTHS},
        outputs={
            "outputs": [
                [[0.183976, -0.017085], [0.234227, 0.039475], [0.245918, 0.082092]],
                [[0.011682, 0.303511], [0.066948, 0.293985], [0.044273, 0.332668]],
            ],
            "state": [[0.245918, 0.082092], [0.011682, 0.303511]],
        },
    ),
    Case(
        "a GRU cell with named parameters and other activations, time first",
        layer=lambda x, hidden: layers.rnn(
            gru(x, fluid.ParamAttr("w"), fluid.ParamAttr("b"), layers.tanh, layers.sin),
            x,
            hidden,
            time_major=True,
        )[1],
        inputs={"x": sample(3, 2, 2), "hidden": HIDDEN},
        outputs={"state": [[0.032664, 0.487243], [-0.08393, -0.139469]]},
    ),
    Case(
        "an LSTM cell run backwards",
        layer=lambda x, lengths: from_zeros(lstm(x, forget_bias=0.5), x, lengths, is_reverse=True),
        inputs={"x": X, "lengths": LENGTHS},
        outputs={
            "outputs": [
                [[-0.011895, 0.03381], [-0.010131, 0.09389], [-0.00973, 0.058818]],
                [[-0.026371, 0.133529], [-0.016024, 0.11127], [-0.017218, 0.127003]],
            ],
            "hidden": [[-0.011895, 0.03381], [-0.026371, 0.133529]],
            "cell": [[-0.020016, 0.069362], [-0.062639, 0.424197]],
        },
    ),
    Case(
        "basic_gru with two layers in both directions",
        layer=lambda x, first, lengths: basic_gru(
            x, first, 1, 2, lengths, bidirectional=True, dtype=dtype_of(x)
        ),
        inputs={"x": X, "first": sample(4, 2, 1), "lengths": LENGTHS},
        outputs={
            "outputs": [
                [[0.108476, 0.125399], [0.107234, 0.283234], [0.106589, 0.526218]],
                [[0.455444, 0.390369], [0.455444, 0.707271], [0.455444, 0.707271]],
            ],
            "hidden": [
                [[0.005593], [0.539697]],
                [[-0.472488], [-0.093218]],
                [[0.106589], [0.455444]],
                [[0.125399], [0.390369]],
            ],
        },
    ),
    Case(
        "basic_lstm with two named layers in both directions",
        layer=lambda x, lengths: basic_lstm(
            x, None, None, 1, 2, lengths, 0.0, True, True, fluid.ParamAttr("w"), dtype=dtype_of(x)
        ),
        inputs={"x": X, "lengths": LENGTHS},
        outputs={
            "outputs": [
                [[0.063175, 0.105531], [0.103894, 0.081839], [0.129989, 0.047756]],
                [[0.063474, 0.04891], [0.063474, 0.0], [0.063474, 0.0]],
            ],
            "hidden": [
                [[0.151002], [0.143183]],
                [[0.081422], [0.055304]],
                [[0.129989], [0.063474]],
                [[0.105531], [0.04891]],
            ],
            "cell": [
                [[0.319989], [0.339812]],
                [[0.177176], [0.198141]],
                [[0.305591], [0.141884]],
                [[0.275473], [0.125516]],
            ],
        },
    ),
    Case(
        "basic_lstm from given states, time first",
        layer=lambda x, hidden, cell: basic_lstm(
            x, hidden, cell, 1, 2, batch_first=False, dtype=dtype_of(x)
        ),
        inputs={"x": sample(3, 2, 2), "hidden": sample(2, 2, 1), "cell": sample(2, 2, 1, seed=1)},
        outputs={
            "outputs": [
                [[0.187083], [0.320593]],
                [[0.185426], [0.254821]],
                [[0.181675], [0.223176]],
            ],
            "hidden": [[[0.104816], [0.10115]], [[0.181675], [0.223176]]],
            "cell": [[[0.215654], [0.272405]], [[0.432272], [0.554814]]],
        },
    ),
    Case(
        "beam search",
        layer=beam_search,
        inputs={"hidden": 3 * HIDDEN},
        outputs={
            "ids": [
                [[1, 3, 3], [1, 1, 3], [1, 1, 3], [1, 1, 3]],
                [[2, 2, 2], [2, 2, 2], [3, 2, 3], [3, 3, 2]],
            ],
            "scores": [[-0.172811, -2.932981, -4.370207], [-2.779295, -2.795843, -2.924585]],
            "beam lengths": [[1, 2, 4], [4, 4, 4]],
            "lengths": [[1, 2, 4], [4, 4, 4]],
        },
        no_grad=True,
    ),
    Case(
        "beam search in test mode, time first",
        layer=lambda hidden: beam_search(hidden, is_test=True, output_time_major=True),
        inputs={"hidden": 3 * HIDDEN},
        outputs={
            "ids": [
                [[1, 3, 3], [2, 2, 2]],
                [[1, 1, 3], [2, 2, 2]],
                [[1, 1, 3], [3, 2, 3]],
                [[1, 1, 3], [3, 3, 2]],
            ],
            "scores": [[-0.172811, -2.932981, -4.370207], [-2.779295, -2.795843, -2.924585]],
            "beam lengths": [[1, 2, 4], [4, 4, 4]],
            "lengths": [[1, 2, 4], [4, 4, 4]],
        },
        no_grad=True,
    ),
    Case(
        "tiling for beams repeats each row",
        layer=lambda x: layers.BeamSearchDecoder.tile_beam_merge_with_batch(x, 2),
        inputs={"x": X},
        outputs={"out": X.repeat(2, axis=0)},
    ),
    Case(
        "decoding given sequences, with finished states held",
        layer=teacher_forcing,
        inputs={"x": X, "lengths": LENGTHS},
        outputs={
            "outputs": [
                [[-0.008278, -0.027524], [-0.012789, 0.042411], [-0.017466, 0.086999]],
                [[-0.026371, 0.133529], [-0.034345, 0.207849], [-0.034359, 0.213425]],
            ],
            "ids": [[0, 1, 1], [1, 1, 1]],
            "cell": [[-0.031758, 0.19826], [-0.062639, 0.424197]],
        },
    ),
    Case(
        "greedy decoding",
        layer=lambda hidden, start: generate(
            layers.GreedyEmbeddingHelper(embedder(hidden), start, END), hidden
        ),
        inputs={"hidden": 3 * HIDDEN, "start": [0, 2]},
        outputs={"ids": [[1, 3, 3, 3], [2, 2, 3, 3]], "lengths": [1, 4]},
    ),
    Case(
        "sampling when very cold is greedy",
        layer=lambda hidden, start: generate(
            layers.SampleEmbeddingHelper(embedder(hidden), start, END, 1e-4, 1), hidden
        ),
        inputs={"hidden": 3 * HIDDEN, "start": [0, 2]},
        outputs={"ids": [[1, 3, 3, 3], [2, 2, 3, 3]], "lengths": [1, 4]},
    ),
]
