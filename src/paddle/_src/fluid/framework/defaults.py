"""The two programs that layers add to."""

from collections.abc import Iterator
from contextlib import contextmanager

from paddle._src.fluid.framework.name_scopes import inside_name_scope
from paddle._src.fluid.framework.program import Program
from paddle._src.fluid.framework.variable import Variable

_main = Program()
_startup = Program()


def default_main_program() -> Program:
    """The program that layers add their operators to."""
    return _main


def default_startup_program() -> Program:
    """The program that gives parameters their first values."""
    return _startup


def switch_main_program(program: Program) -> Program:
    global _main
    previous, _main = _main, program
    return previous


def switch_startup_program(program: Program) -> Program:
    global _startup
    previous, _startup = _startup, program
    return previous


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make layers add to other programs inside a `with`.

    Args:
        main_program: Takes the operators.
        startup_program: Takes those that initialize parameters. By default it stays as it is.
    """
    if not isinstance(main_program, Program) or not isinstance(startup_program, Program | None):
        raise TypeError("program_guard takes a Program, and optionally a startup Program")
    main = switch_main_program(main_program)
    startup = switch_startup_program(startup_program or _startup)
    try:
        yield
    finally:
        switch_main_program(main)
        switch_startup_program(startup)


@contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Note the prefix in the `op_namescope` of operators, by which quantization skips them."""
    with inside_name_scope(prefix):
        yield


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Accept a hint of where layers should run. They all run on the executor's place."""
    if device not in ("cpu", "gpu", "", None):
        raise ValueError(f"device must be 'cpu', 'gpu' or None, not {device!r}")
    yield


def _get_var(name: str, program: Program | None = None) -> Variable:
    return (program or _main).global_block().var(name)
