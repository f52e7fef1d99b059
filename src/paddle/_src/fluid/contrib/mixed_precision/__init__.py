"""Training in float16, with float32 weights and a scaled loss."""
