"""Compiles routines, caches their machine code, and launches them on torch's threads.

Only `loading` and `launch` are imported while the cache has every routine.
"""
