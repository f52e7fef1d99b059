"""Downloading, unpacking and decoding, for the data sets."""
