"""ACS's arithmetic on 32-bit integers and 16.16 fixed-point numbers. Results wrap round, and need no 64-bit type."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int32, UInt32

from jaxworld.stages.acs.instructions import FIXED_ONE, Opcode

Word = Int32[Array, ""]

_FRACTION_BITS = 16
_MAX_WORD = 2**31 - 1
_LARGEST_FLOAT = 2.0**31 - 128  # the largest float32 that an int32 holds
_SINE_STEPS = 8192  # in a whole turn of ViZDoom's table


def to_fixed(value: Float[Array, ""]) -> Word:
    """Converts a float to the nearest fixed-point number."""
    return jnp.round(jnp.clip(value * FIXED_ONE, -_LARGEST_FLOAT, _LARGEST_FLOAT)).astype(jnp.int32)


def from_fixed(value: Int32[Array, "*n"]) -> Float[Array, "*n"]:
    """Converts fixed-point numbers to floats."""
    return value.astype(float) / FIXED_ONE


def to_turns(radians: Float[Array, ""]) -> Word:
    """Converts an angle to a fixed-point fraction of a turn, from 0 up to 1."""
    return to_fixed(radians / (2 * jnp.pi)) % FIXED_ONE


def from_turns(turns: Word) -> Float[Array, ""]:
    """Converts a fixed-point fraction of a turn to radians, from -pi up to pi."""
    half = FIXED_ONE // 2
    return from_fixed((turns + half) % FIXED_ONE - half) * (2 * jnp.pi)


def random_between(a: Word, b: Word, bits: UInt32[Array, ""]) -> Word:
    """Turns random bits into an integer from the lesser of `a` and `b` to the greater."""
    low = jnp.minimum(a, b)
    count = (jnp.maximum(a, b) - low + 1).astype(jnp.uint32)
    return low + jnp.where(count == 0, bits, bits % jnp.maximum(count, 1)).astype(jnp.int32)


def _fixed_multiply(a: Word, b: Word) -> Word:
    a_low = a & (FIXED_ONE - 1)
    b_low = b & (FIXED_ONE - 1)
    carry = lax.shift_right_logical(a_low * b_low, jnp.int32(_FRACTION_BITS))
    return (a >> _FRACTION_BITS) * b + a_low * (b >> _FRACTION_BITS) + carry


def _fixed_divide(a: Word, b: Word) -> Word:
    """Divides bit by bit. A quotient that is too large, as by zero, becomes the largest number of its sign."""
    dividend = jnp.abs(a).astype(jnp.uint32)
    divisor = jnp.abs(b).astype(jnp.uint32)
    quotient, remainder = jnp.divmod(dividend, jnp.maximum(divisor, 1))
    for _ in range(_FRACTION_BITS):
        remainder <<= 1
        fits = remainder >= divisor
        quotient = (quotient << 1) | fits.astype(jnp.uint32)
        remainder = jnp.where(fits, remainder - divisor, remainder)
    overflows = dividend >> (_FRACTION_BITS - 1) >= divisor
    is_negative = (a ^ b) < 0
    result = jnp.where(is_negative, -quotient.astype(jnp.int32), quotient.astype(jnp.int32))
    return jnp.where(overflows, jnp.where(is_negative, jnp.int32(-_MAX_WORD - 1), jnp.int32(_MAX_WORD)), result)


def _sine(a: Word, b: Word) -> Word:
    """ViZDoom's table rounds the angle down in the first and third quarter of a turn, and up in the others."""
    step = (a + b) % FIXED_ONE // (FIXED_ONE // _SINE_STEPS)
    step += step // (_SINE_STEPS // 4) % 2
    return (jnp.sin(step.astype(jnp.float32) * (2 * jnp.pi / _SINE_STEPS)) * FIXED_ONE).astype(jnp.int32)


def _vector_angle(x: Word, y: Word) -> Word:
    turns = jnp.arctan2(y.astype(jnp.float32), x.astype(jnp.float32)) / (2 * jnp.pi)
    return jnp.floor(turns * FIXED_ONE).astype(jnp.int32) % FIXED_ONE


# Each gives an integer or a truth value.
ARITHMETIC: dict[Opcode, Callable[[Word, Word], Array]] = {
    Opcode.ADD: lax.add,
    Opcode.SUBTRACT: lax.sub,
    Opcode.MULTIPLY: lax.mul,
    Opcode.DIVIDE: lax.div,
    Opcode.MODULUS: lax.rem,
    Opcode.EQUAL: lax.eq,
    Opcode.NOT_EQUAL: lax.ne,
    Opcode.LESS: lax.lt,
    Opcode.LESS_OR_EQUAL: lax.le,
    Opcode.LOGICAL_AND: lambda a, b: (a != 0) & (b != 0),
    Opcode.LOGICAL_OR: lambda a, b: (a | b) != 0,
    Opcode.AND: lax.bitwise_and,
    Opcode.OR: lax.bitwise_or,
    Opcode.XOR: lax.bitwise_xor,
    Opcode.SHIFT_LEFT: lambda a, b: a << (b & 31),
    Opcode.SHIFT_RIGHT: lambda a, b: a >> (b & 31),
    Opcode.FIXED_MULTIPLY: _fixed_multiply,
    Opcode.FIXED_DIVIDE: _fixed_divide,
    Opcode.SINE: _sine,
    Opcode.VECTOR_ANGLE: _vector_angle,
}
