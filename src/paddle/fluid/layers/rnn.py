"""The layers that 1.8.5 kept in `layers.rnn`."""

from paddle.fluid.layers.cells import GRUCell, LSTMCell, RNNCell, rnn
from paddle.fluid.layers.control_flow import beam_search, beam_search_decode
from paddle.fluid.layers.decoding import (
    BasicDecoder,
    BeamSearchDecoder,
    DecodeHelper,
    Decoder,
    GreedyEmbeddingHelper,
    SampleEmbeddingHelper,
    TrainingHelper,
    dynamic_decode,
)
from paddle.fluid.layers.recurrent import dynamic_gru, dynamic_lstm
from paddle.fluid.layers.recurrent_units import dynamic_lstmp, gru_unit, lstm_unit
from paddle.fluid.layers.stacked_lstm import lstm
