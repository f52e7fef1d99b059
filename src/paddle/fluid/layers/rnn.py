"""The layers that 1.8.5 kept in `layers.rnn`."""

from paddle import _src
from paddle._src.fluid.layers.control_flow import beam_search, beam_search_decode
from paddle._src.fluid.layers.rnn.beam_search_decoder import BeamSearchDecoder
from paddle._src.fluid.layers.rnn.cells import GRUCell, LSTMCell, RNNCell, rnn
from paddle._src.fluid.layers.rnn.decode_helpers import (
    BasicDecoder,
    DecodeHelper,
    GreedyEmbeddingHelper,
    SampleEmbeddingHelper,
    TrainingHelper,
)
from paddle._src.fluid.layers.rnn.decoding import Decoder, dynamic_decode
from paddle._src.fluid.layers.rnn.recurrent import dynamic_gru, dynamic_lstm
from paddle._src.fluid.layers.rnn.stacked_lstm import lstm
from paddle._src.fluid.layers.rnn.units import dynamic_lstmp, gru_unit, lstm_unit

__getattr__ = _src.module_getattr(__name__)
