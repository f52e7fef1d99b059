"""Operators on sequences. Each works out row numbers on the host, then moves the rows at once."""
