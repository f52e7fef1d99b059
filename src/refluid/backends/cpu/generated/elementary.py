"""Elementary functions in terms of arithmetic and bits, good to a few float32 ulps.

They overflow, underflow and pass NaN on as torch's do.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

from refluid.core.formulas import functions
from refluid.core.formulas.expressions import Expr, call, constant
from refluid.core.formulas.functions import equal, hardtanh, where

_fma = partial(call, "fma")
_LN2 = math.log(2)
_LN2_HEAD = 355 / 512  # Its product with an exponent is exact.
# Adding this rounds to an integer, and leaves it in the low bits.
_ROUNDER = 1.5 * 2**23


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    return reduce(lambda rest, term: _fma(rest, x, term), map(constant, reversed(coefficients)))


def _reduced(x: Expr) -> tuple[Expr, Expr]:
    """An integer `n`, in the low bits, and a small `rest`: `exp(x) = 2**n * (1 + rest)`."""
    rounded = _fma(x, 1 / _LN2, _ROUNDER)
    n = rounded - _ROUNDER
    r = _fma(n, _LN2_HEAD - _LN2, _fma(n, -_LN2_HEAD, x))
    return rounded, _fma(r * r, _polynomial(r, [1 / math.factorial(i) for i in range(2, 8)]), r)


def _exp(x: Expr) -> Expr:
    n, rest = _reduced(hardtanh(x, -104, 89))
    return call("ldexp", rest + 1, n)


def _expm1(x: Expr) -> Expr:
    """It levels off at 88, which neither tanh nor elu can show."""
    n, rest = _reduced(hardtanh(x, -20, 88))
    power = call("power_of_two", n)
    return _fma(power, rest, power - 1)


def _tanh(x: Expr) -> Expr:
    grown = _expm1(x + x)
    return grown / (grown + 2)


def _log(x: Expr) -> Expr:
    denormal = x < 2.0**-126
    normal = where(denormal, x * 2.0**23, x)
    exponent = call("exponent", normal) - where(denormal, 23, 0)
    mantissa = call("mantissa", normal)
    s = (mantissa - 1) / (mantissa + 1)
    result = _fma(exponent, _LN2, s * _polynomial(s * s, [2 / i for i in range(1, 11, 2)]))
    return where(x > 0, where(x < math.inf, result, x), where(equal(x, 0), -math.inf, math.nan))


def _erf(x: Expr) -> Expr:
    """Taylor's series near zero, and elsewhere 7.1.26 of Abramowitz and Stegun."""
    terms = [2 / math.sqrt(math.pi) * (-1) ** i / math.factorial(i) / (2 * i + 1) for i in range(7)]
    t = 1 / _fma(abs(x), 0.3275911, 1)
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    far = 1 - tail * _exp(-(x * x))
    return where(abs(x) < 0.5, x * _polynomial(x * x, terms), where(x < 0, -far, far))


EXPANSIONS: dict[str, Callable[..., Expr]] = functions.EXPANSIONS | {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
    "erf": _erf,
}
