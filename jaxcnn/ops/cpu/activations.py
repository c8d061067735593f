"""Activation functions on vectors. Each gives its value and its slope, and passes NaN on."""

from collections.abc import Callable
from functools import partial, reduce
from math import log, pi, sqrt
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcnn.ops import reference
from jaxcnn.ops.cpu.codegen.emit import Vec, where

# The polynomial of degree 5 that is nearest to exp between ±(ln 2) / 2.
_EXP_NEAR_ZERO = 0.00828929059, 0.0418978221, 0.166676521, 0.499991506, 0.999999701, 1


class Activation(NamedTuple):
    reference: Callable[[Array], Array]
    kernel: Callable[[Vec], tuple[Vec, Vec]]  # LLVM drops whichever result goes unused.


def exp(x: Vec) -> Vec:
    """2ⁿ · exp(r), where x = n · ln 2 + r. The power is made by writing n into an exponent."""
    x = _clipped(x, -87, 88)
    # Adding 1.5 · 2²³ rounds to a whole number, which then stands in the lowest bits.
    rounded = x.fma(1 / log(2), 1.5 * 2**23 + 127)
    r = (rounded - (1.5 * 2**23 + 127)).fma(-log(2), x)
    power = Vec.from_bits(rounded.bits().with_constant("shl", 23))
    return power * _polynomial(r, *_EXP_NEAR_ZERO)


def _polynomial(x: Vec, *coefficients: float) -> Vec:
    """From the highest power down."""
    return reduce(lambda total, c: total.fma(x, c), coefficients[1:], Vec.of(coefficients[0]))


def _clipped(x: Vec, low: float, high: float) -> Vec:
    x = where(x < low, Vec.of(low), x)
    return where(x > high, Vec.of(high), x)


def _relu(x: Vec) -> tuple[Vec, Vec]:
    return where(x < 0, Vec.of(0), x), where(x > 0, Vec.of(1), Vec.of(0))


def _sigmoid(x: Vec) -> tuple[Vec, Vec]:
    y = 1 / (1 + exp(x * -1))
    return y, y * (1 - y)


def _tanh(x: Vec) -> tuple[Vec, Vec]:
    square = x * x  # Near zero the subtraction would lose digits, so a series takes over.
    y = where(square < 0.01, x * _polynomial(square, 2 / 15, -1 / 3, 1), _sigmoid(2 * x)[0] * 2 - 1)
    return y, 1 - y * y


def _hard_sigmoid(x: Vec) -> tuple[Vec, Vec]:
    y = _clipped(x.fma(1 / 6, 0.5), 0, 1)
    return y, where(x.intrinsic("fabs") < 3, Vec.of(1 / 6), Vec.of(0))


def _normal_by_tanh(x: Vec) -> tuple[Vec, Vec]:
    """GELU's usual approximation of the normal distribution function."""
    a, b = 2 * sqrt(2 / pi), 2 * sqrt(2 / pi) * 0.044715
    y, slope = _sigmoid(x * (x * x).fma(b, a))
    return y, slope * (x * x).fma(3 * b, a)


def _normal(x: Vec) -> tuple[Vec, Vec]:
    """The normal distribution function, whose tail is ½ p⁻¹⁶ (Abramowitz and Stegun, 26.2.19)."""
    p = [5.383e-6, 4.88906e-5, 3.80036e-5, 3.2776263e-3, 2.11410061e-2, 4.9867347e-2, 1]
    size = x.intrinsic("fabs")
    size = where(size > 16, Vec.of(16), size)
    power = inverse = 1 / _polynomial(size, *p)
    for _ in range(4):
        power *= power
    density = _polynomial(size, *8 * np.polyder(p)) * inverse * power
    return where(x < 0, power * 0.5, power.fma(-0.5, 1)), density


def _times_x(gate: Callable[[Vec], tuple[Vec, Vec]], x: Vec) -> tuple[Vec, Vec]:
    y, slope = gate(x)
    return x * y, x.fma(slope, y)


ACTIVATIONS = {
    "identity": Activation(lambda x: x, lambda x: (x, Vec.of(1))),
    "relu": Activation(jax.nn.relu, _relu),
    "sigmoid": Activation(jax.nn.sigmoid, _sigmoid),
    "tanh": Activation(jnp.tanh, _tanh),
    "hard_sigmoid": Activation(jax.nn.hard_sigmoid, _hard_sigmoid),
    "hard_swish": Activation(jax.nn.hard_swish, partial(_times_x, _hard_sigmoid)),
    "silu": Activation(jax.nn.silu, partial(_times_x, _sigmoid)),
    "gelu": Activation(jax.nn.gelu, partial(_times_x, _normal_by_tanh)),
    "exact_gelu": Activation(reference.exact_gelu, partial(_times_x, _normal)),
}
