"""Operators on boxes, whose corners are (left, top, right, bottom) unless they say otherwise."""
