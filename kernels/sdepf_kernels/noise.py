"""Standard normal noise, one independent stream per lane.

The noise that moves a particle up to a record is a pure function of (filter key, particle, record, piece).
A path can therefore be run again from its line of ancestors alone, and nothing else need be kept.

Each stream is xoshiro128++ (Blackman and Vigna), turned into normals by a single-precision
Box-Muller transform. Its 31-bit radius means that no draw exceeds 6.7 in size.
"""

import math

import numpy as np

from .jit import Floats, Integers, bits32, bits64, from_bits32, helper, inline
from .layout import CHOICES, LANES

# Numba widens integer arithmetic to 64 bits; narrowing each result keeps eight lanes to a vector.
F, I32, U32, U64 = np.float32, np.int32, np.uint32, np.uint64

# A tile's streams: four rows of key words, a row of particle numbers, and two for the label of each lane's piece.
PARTICLE, PIECE = 4 * LANES, 5 * LANES
STREAM_WORDS = 7 * LANES
SIGN = 4 * LANES  # a generator has four rows of state, and then the sign bit that it gives its normals
GENERATOR_WORDS = 5 * LANES


@inline
def _hash64(key: int, counter: np.uint64) -> np.uint64:
    """Output number `counter` of SplitMix64."""
    v = U64(key) + counter * U64(0x9E3779B97F4A7C15)
    v = (v ^ (v >> U64(30))) * U64(0xBF58476D1CE4E5B9)
    v = (v ^ (v >> U64(27))) * U64(0x94D049BB133111EB)
    return v ^ (v >> U64(31))


@inline
def _hash32(word: int, particle: int, spacing: np.uint32, offset: int) -> np.uint32:
    """MurmurHash3's finaliser of ``word + particle * spacing + offset``."""
    v = U32(word + U32(particle * spacing) + U32(offset))
    v = U32(U32(v ^ U32(v >> U32(16))) * U32(0x85EBCA6B))
    v = U32(U32(v ^ U32(v >> U32(13))) * U32(0xC2B2AE35))
    return U32(v ^ U32(v >> U32(16)))


@inline
def uniform(key: int, position: int) -> float:
    """A filter's one uniform draw at a record, strictly between 0 and 1."""
    return (float(_hash64(key, U64(position + 3)) >> U64(12)) + 0.5) * 2.0**-52


@inline
def assign_stream(streams: Integers, lane: int, key: int, particle: int) -> None:
    """Make a lane draw the noise of one particle of the filter with this key."""
    low, high = _hash64(key, U64(1)), _hash64(key, U64(2))
    streams[lane], streams[lane + LANES] = U32(low), U32(low >> U64(32))
    streams[lane + 2 * LANES], streams[lane + 3 * LANES] = U32(high), U32(high >> U64(32))
    streams[lane + PARTICLE] = particle


@inline
def piece_label(events: int, age: float) -> np.uint64:
    """It stays with a piece as the parameters move it, so that nearby parameters replay the same noise."""
    return _hash64(bits64(age), U64(events))


@inline
def assign_piece(streams: Integers, lane: int, label: np.uint64) -> None:
    streams[lane + PIECE], streams[lane + PIECE + LANES] = U32(label), U32(label >> U64(32))


@helper
def seed(generator: Integers, streams: Integers, position: int, lanes: int, paired: np.uint32) -> None:
    """Start each lane's generator for the record at `position` in its subject.

    If `paired` is 1, each odd particle takes the opposite of the noise of the one before it.
    """
    for i in range(min(lanes, LANES)):
        particle, low, high = U32(streams[i + PARTICLE] >> paired), streams[i + PIECE], streams[i + PIECE + LANES]
        generator[i + SIGN] = U32(U32(streams[i + PARTICLE] & paired) << U32(31))
        a, b = U32(streams[i] ^ low), U32(streams[i + LANES] ^ high)
        c, d = U32(streams[i + 2 * LANES] ^ low), U32(streams[i + 3 * LANES] ^ high)
        generator[i] = _hash32(a, particle, U32(0x9E3779B1), position * 0x2545F491)
        generator[i + LANES] = _hash32(b, particle, U32(0x7FEB352D), position * 0x61C88647)
        generator[i + 2 * LANES] = _hash32(c, particle, U32(0x846CA68B), position * 0x27D4EB2F)
        generator[i + 3 * LANES] = _hash32(d, particle, U32(0x165667B1), position * 0xD3A2646D)


@helper
def choose(choices: Floats, streams: Integers, position: int, lanes: int) -> None:
    """Deal the choices to each `CHOICES` particles in turn, from a random start: each is then equally likely."""
    for i in range(min(lanes, LANES)):
        particle = streams[i + PARTICLE]
        start = _hash32(streams[i + LANES], U32(particle // U32(CHOICES)), U32(0x2C1B3C6D), position * 0x297A2D39)
        choices[i] = I32(U32(start + particle) & U32(CHOICES - 1))


@inline
def _rotate(v: np.uint32, by: np.uint32) -> np.uint32:
    return U32(U32(v << by) | U32(v >> U32(32 - by)))


@inline
def _next_word(a: np.uint32, b: np.uint32, c: np.uint32, d: np.uint32) -> tuple[np.uint32, ...]:
    """One step of xoshiro128++: the output, then the new state."""
    ac, bd = U32(a ^ c), U32(b ^ d)
    word = U32(_rotate(U32(a + d), U32(7)) + a)
    return word, U32(a ^ bd), U32(b ^ ac), U32(ac ^ U32(b << U32(9))), _rotate(bd, U32(11))


@inline
def _radius(word: np.uint32) -> np.float32:
    """sqrt(-2 log u), with u uniform on 2**31 midpoints."""
    bits = bits32(F(I32(word >> U32(1))) + F(0.5))
    k = I32(I32(U32(bits - U32(0x3F3504F3))) >> I32(23))  # the constant is 1 / sqrt(2)
    m = from_bits32(U32(bits - U32(U32(k) << U32(23))))
    s = (m - F(1)) / (m + F(1))
    q = s * s
    series = F(4) + q * (F(4 / 3) + q * (F(4 / 5) + q * F(4 / 7)))
    return np.sqrt(abs(F(I32(I32(31) - k)) * F(2 * math.log(2)) - s * series))


@inline
def _direction(word: np.uint32) -> tuple[np.float32, np.float32]:
    """A uniform point on the circle of radius sqrt(2)."""
    # An angle within 45 degrees of zero needs only short series. Turning it by 45 degrees fills the
    # first quadrant, and two spare bits then choose the signs.
    angle = F(I32(U32(word << U32(2)))) * F(math.pi / 4 * 2.0**-31)
    q = angle * angle
    sine = angle * (F(1) + q * (F(-1 / 6) + q * (F(1 / 120) + q * F(-1 / 5040))))
    cosine = F(1) + q * (F(-1 / 2) + q * (F(1 / 24) + q * (F(-1 / 720) + q * F(1 / 40320))))
    sign = U32(0x80000000)
    return (
        from_bits32(U32(bits32(cosine + sine) ^ U32(word & sign))),
        from_bits32(U32(bits32(cosine - sine) ^ U32(U32(word << U32(1)) & sign))),
    )


@helper
def _draw_pair(generator: Integers, one: Floats, other: Floats, lanes: int) -> None:
    for i in range(min(lanes, LANES)):
        first, a, b, c, d = _next_word(
            generator[i], generator[i + LANES], generator[i + 2 * LANES], generator[i + 3 * LANES]
        )
        second, a, b, c, d = _next_word(a, b, c, d)
        generator[i], generator[i + LANES], generator[i + 2 * LANES], generator[i + 3 * LANES] = a, b, c, d
        radius = _radius(first) * from_bits32(U32(bits32(F(math.sqrt(0.5))) ^ generator[i + SIGN]))
        x, y = _direction(second)
        one[i], other[i] = radius * x, radius * y


@inline
def draw(generator: Integers, one: Floats, other: Floats, rows: int, lanes: int) -> None:
    """Fill the first rows of two arrays with independent standard normals: the noise of two steps."""
    for row in range(rows):
        _draw_pair(generator, one[row], other[row], lanes)


@helper
def draw_coarse(generator: Integers, noise: Floats, into: int, rows: int, coarsening: int, lanes: int) -> None:
    """Fill ``noise[into]`` with the scaled sum of the next `coarsening` steps' noise, using the rest as scratch."""
    scale = F(1 / math.sqrt(coarsening))
    for pair in range(coarsening // 2):
        draw(generator, noise[1 - into], noise[2], rows, lanes)
        for row in range(rows):
            total, one, other = noise[into, row], noise[1 - into, row], noise[2, row]
            for i in range(lanes):
                total[i] = (total[i] if pair else F(0)) + (one[i] + other[i]) * scale
