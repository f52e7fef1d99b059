"""Generating sequences with a cell, one step after another."""

from paddle.fluid.layers.decoding.beams import BeamSearchDecoder
from paddle.fluid.layers.decoding.helpers import (
    BasicDecoder,
    DecodeHelper,
    GreedyEmbeddingHelper,
    SampleEmbeddingHelper,
    TrainingHelper,
)
from paddle.fluid.layers.decoding.loop import Decoder, dynamic_decode

__all__ = [
    "BasicDecoder",
    "BeamSearchDecoder",
    "DecodeHelper",
    "Decoder",
    "GreedyEmbeddingHelper",
    "SampleEmbeddingHelper",
    "TrainingHelper",
    "dynamic_decode",
]
