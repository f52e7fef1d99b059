"""The built-in subclasses of `Layer`."""
