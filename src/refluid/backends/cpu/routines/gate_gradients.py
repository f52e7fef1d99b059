"""What follows from the gradient of a recurrence's gates, a few rows at a time."""

from refluid.backends.cpu.jit.launch import ROW_TILE
from refluid.backends.cpu.jit.toolchain import Floats, helper, routine
from refluid.backends.cpu.jit.vectors import null
from refluid.backends.cpu.routines.matmul import multiply

_CHUNK = 2 * ROW_TILE  # rows, which stay in the cache for all the matmuls that read them


@routine
def of_rows(
    scratch: Floats,
    top: int,
    end: int,
    d_gates: Floats,
    width: int,
    x: Floats,
    depth: int,
    d_input_weight: Floats,
    factors: Floats,
    size: int,
    first_wide: int,
    d_weight: Floats,
    panels: Floats,
    d_x: Floats,
    onto: Floats,
) -> None:
    """For rows `top` to `end`: their share of each weight's gradient, and `d_x`, added to `onto`.

    `onto` and any output may be null. The weight's first matrix has `first_wide` columns, and a
    second has the rest. `panels` holds the transposed input weight.
    """
    factor_row = size if first_wide == width else 2 * size
    for row in range(top, end, _CHUNK):
        rows, grad, adds = min(_CHUNK, end - row), d_gates + row * width, row > top
        if d_input_weight:
            given = x + row * depth
            _outer(scratch, d_input_weight, depth, width, given, depth, grad, width, rows, adds)
        if d_weight:
            given = factors + row * factor_row
            _outer(scratch, d_weight, size, first_wide, given, factor_row, grad, width, rows, adds)
            if first_wide < width:
                second, wide = d_weight + size * first_wide, width - first_wide
                given, rest = given + size, grad + first_wide
                _outer(scratch, second, size, wide, given, factor_row, rest, width, rows, adds)
        if d_x:
            out, start = d_x + row * depth, onto + row * depth if onto else onto
            multiply(
                scratch,
                out,
                depth,
                grad,
                width,
                1,
                panels,
                0,
                0,
                start,
                depth,
                rows,
                width,
                depth,
                0,
            )


@helper
def _outer(
    scratch: Floats,
    out: Floats,
    tall: int,
    wide: int,
    a: Floats,
    a_row: int,
    b: Floats,
    b_row: int,
    rows: int,
    adds: bool,
) -> None:
    start = out if adds else null()
    multiply(scratch, out, wide, a, 1, a_row, b, b_row, 1, start, wide, tall, rows, wide, 0)
