"""Loggers for scripts."""

import logging


def get_logger(name: str, level: int | str, fmt: str | None = None) -> logging.Logger:
    """A logger that writes to standard error, whatever the root logger does."""
    stream = logging.StreamHandler()
    stream.setFormatter(logging.Formatter(fmt))
    logger = logging.getLogger(name)
    logger.propagate = False
    logger.addHandler(stream)
    logger.setLevel(level)
    return logger
