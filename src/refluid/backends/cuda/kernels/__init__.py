"""Triton code, which is imported at the first launch. It checks no shapes: its callers have.

The threads of a program race through global memory. So between two barriers no address is both
read and written, and within a launch no program touches what another writes.
"""
