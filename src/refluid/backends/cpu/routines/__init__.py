"""Single-threaded routines on raw memory, written in Numba and compiled on first use.

Only `jit.loading` imports these modules, and only when its cache lacks a routine.
Nothing here checks a bound: the caller has done that.
"""
