"""The primitive, its attributes, shape rules and run-time values."""
