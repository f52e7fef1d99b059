"""Graph to Python function."""
