"""Rewrites of whole programs."""
