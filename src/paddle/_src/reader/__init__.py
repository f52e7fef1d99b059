"""Readers: functions that return an iterable of samples."""
