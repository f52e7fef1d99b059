"""The fused operators that the original's optimizer wrote into models, or its users built."""
