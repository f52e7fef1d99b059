"""Every layer. The code is in files by subject, each of which lists its layers in `__all__`."""

from paddle._src.fluid.layers.control_flow import *
from paddle._src.fluid.layers.detection import *
from paddle._src.fluid.layers.detection.region_means import *
from paddle._src.fluid.layers.distributions import *
from paddle._src.fluid.layers.files import *
from paddle._src.fluid.layers.learning_rate_scheduler import *
from paddle._src.fluid.layers.losses.basic import *
from paddle._src.fluid.layers.losses.crf import *
from paddle._src.fluid.layers.losses.embeddings import *
from paddle._src.fluid.layers.losses.sampled_losses import *
from paddle._src.fluid.layers.math.activations import *
from paddle._src.fluid.layers.math.elementwise import *
from paddle._src.fluid.layers.math.functions import *
from paddle._src.fluid.layers.math.linalg import *
from paddle._src.fluid.layers.math.logic import *
from paddle._src.fluid.layers.math.matmul import *
from paddle._src.fluid.layers.math.reductions import *
from paddle._src.fluid.layers.metrics import *
from paddle._src.fluid.layers.nn.clicks import *
from paddle._src.fluid.layers.nn.encodings import *
from paddle._src.fluid.layers.nn.linear import *
from paddle._src.fluid.layers.nn.norms import *
from paddle._src.fluid.layers.random import *
from paddle._src.fluid.layers.readers import *
from paddle._src.fluid.layers.rnn.beam_search_decoder import BeamSearchDecoder
from paddle._src.fluid.layers.rnn.cells import *
from paddle._src.fluid.layers.rnn.decode_helpers import (
    BasicDecoder,
    DecodeHelper,
    GreedyEmbeddingHelper,
    SampleEmbeddingHelper,
    TrainingHelper,
)
from paddle._src.fluid.layers.rnn.decoding import Decoder, dynamic_decode
from paddle._src.fluid.layers.rnn.recurrent import *
from paddle._src.fluid.layers.rnn.stacked_lstm import *
from paddle._src.fluid.layers.rnn.units import *
from paddle._src.fluid.layers.sequence.alignment import *
from paddle._src.fluid.layers.sequence.lod import *
from paddle._src.fluid.layers.sequence.windows import *
from paddle._src.fluid.layers.tensor.creation import *
from paddle._src.fluid.layers.tensor.factories import *
from paddle._src.fluid.layers.tensor.indexing import *
from paddle._src.fluid.layers.tensor.joining import *
from paddle._src.fluid.layers.tensor.lookup import *
from paddle._src.fluid.layers.tensor.reshaping import *
from paddle._src.fluid.layers.tensor.slicing import *
from paddle._src.fluid.layers.vision.convolution import *
from paddle._src.fluid.layers.vision.normalization import *
from paddle._src.fluid.layers.vision.pooling import *
from paddle._src.fluid.layers.vision.rearranging import *
from paddle._src.fluid.layers.vision.resizing import *

# Without this list, `import *` would also bring modules with names such as `io`.
__all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]
