"""The spellings of 2017 and 2018, laid over the API of 1.8.5, whose own files know none of them."""

from paddle.fluid.legacy import classes, functions, names


def install() -> None:
    functions.install()
    classes.install()
    names.install()
