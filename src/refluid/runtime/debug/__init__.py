"""Hooks that watch each operator."""
