"""What `paddle.v2` needs and Fluid has no operator for. Fluid 1.8.5 cannot load these."""
