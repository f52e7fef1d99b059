"""The refluid command."""
