import operator

import numpy as np

from cases import ragged, sample
from tables.shapes import CUBE, ROWS, X, int32, row

A, B = sample(3, 4, low=0.5, high=2.0), sample(3, 4, low=0.5, high=2.0, seed=1)
WHOLE, DIVISORS = np.array([7, 8, 9]), np.array([2, 8, 4])

CASES = [
    row("negation keeps the LoD", lambda x: -x, ragged(-X, [1, 2]), x=ROWS),
    row("astype casts", lambda x: x.astype("int32"), int32(1, -2), x=[1.5, -2.5]),
    row("the right side takes the left's dtype", lambda x, n: x * n, [3.0], x=[1.5], n=[2]),
    row("a row broadcasts", lambda x, y: x + y, A + B[0], x=A, y=B[0]),
    row("integers add to integers", lambda n: n + 2, WHOLE + 2, n=WHOLE),
    row("integers divide to integers", lambda n: n / 2, WHOLE // 2, n=WHOLE),
    row("an index drops its axis", lambda x: x[1], CUBE[1], x=CUBE),
    row("indices on every axis leave shape [1]", lambda x: x[-1, 2], X[-1:, 2], x=X),
    row("slices of columns keep the LoD", lambda x: x[:, 1:], ragged(X[:, 1:], [1, 2]), x=ROWS),
    row("indices and slices mix", lambda x: x[:1, -2, 1:-1], CUBE[:1, -2, 1:-1], x=CUBE),
    row("slices step", lambda x: x[1, 2:0:-1, 0::2], CUBE[1, 2:0:-1, 0::2], x=CUBE),
    row("a step of -1 reverses", lambda x: x[::-1, 1:], X[::-1, 1:], x=X),
    row("a variable indexes", lambda x, i: x[:, i], X[:, 2], x=X, i=int32(2)),
    row("a variable of -1 is the last", lambda x, i: x[i], X[-1], x=X, i=int32(-1)),
    row("a variable bounds a slice", lambda x, i: x[i:, :i], X[2:, :2], x=X, i=int32(2)),
]

for name in ("add", "sub", "mul", "truediv", "pow"):
    apply = getattr(operator, name)
    CASES += [
        row(f"{name} of variables", lambda x, y, f=apply: f(x, y), apply(A, B), x=A, y=B),
        row(f"{name} by a number", lambda x, f=apply: f(x, 3), apply(A, 3), x=A),
        row(f"{name} of a number", lambda x, f=apply: f(1.5, x), apply(1.5, A), x=A),
    ]

for name in ("floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"):
    apply = getattr(operator, name)
    both = {"m": WHOLE, "n": DIVISORS}
    CASES += [
        row(f"{name} of variables", lambda m, n, f=apply: f(m, n), apply(WHOLE, DIVISORS), **both),
        row(f"{name} by a number", lambda m, f=apply: f(m, 8), apply(WHOLE, 8), m=WHOLE),
    ]
