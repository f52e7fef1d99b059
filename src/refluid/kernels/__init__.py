"""The tuned code. It knows arrays, not programs."""
