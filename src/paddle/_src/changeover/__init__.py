"""PaddlePaddle 2's names for what Fluid had."""
