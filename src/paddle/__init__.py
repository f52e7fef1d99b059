"""The `paddle` package of Fluid 1.8.5, as refluid provides it."""

__version__ = "1.8.5"
