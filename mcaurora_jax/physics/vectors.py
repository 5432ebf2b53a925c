"""Plane vectors and rotations whose components are arrays."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

Tree = TypeVar("Tree")
Scalar = Any
"""One number for each walker, or a Python number that all of them share."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Vec:
    x: Scalar
    y: Scalar

    def __add__(self, other: "Vec") -> "Vec":
        return Vec(self.x + other.x, self.y + other.y)

    def __sub__(self, other: "Vec") -> "Vec":
        return Vec(self.x - other.x, self.y - other.y)

    def __neg__(self) -> "Vec":
        return Vec(-self.x, -self.y)

    def __mul__(self, factor: Scalar) -> "Vec":
        return Vec(self.x * factor, self.y * factor)

    def dot(self, other: "Vec") -> Scalar:
        return self.x * other.x + self.y * other.y

    def cross(self, other: "Vec") -> Scalar:
        return self.x * other.y - self.y * other.x

    def left(self) -> "Vec":
        """This vector after a quarter turn anticlockwise."""
        return Vec(-self.y, self.x)

    def right(self) -> "Vec":
        """This vector after a quarter turn clockwise."""
        return Vec(self.y, -self.x)

    def length(self) -> Array:
        return jnp.sqrt(self.dot(self))

    def unit(self) -> "Vec":
        return self * (1 / self.length())


class Rotation(NamedTuple):
    cos: Array
    sin: Array

    @classmethod
    def by(cls, angle: Array) -> "Rotation":
        """Right to float32 rounding. `jnp.sin` would do, but XLA's CPU back end does not vectorise it."""
        quarters = jnp.floor(angle * (2 / math.pi) + 0.5)
        # π/2 in three parts whose products are exact, then the polynomials of Cephes (Stephen Moshier).
        rest = angle - quarters * 1.5703125 - quarters * 4.837512969970703e-4 - quarters * 7.549789954892e-8
        square = rest * rest
        sin = rest + rest * square * (
            (-1.9515295891e-4 * square + 8.3321608736e-3) * square - 1.6666654611e-1
        )
        series = (2.443315711809948e-5 * square - 1.388731625493765e-3) * square + 4.166664568298827e-2
        cos = 1 + square * (series * square - 0.5)
        quadrant = quarters.astype(jnp.int32)
        cos, sin = select(quadrant & 1 == 1, (-sin, cos), (cos, sin))
        return cls(*select(quadrant & 2 == 2, (-cos, -sin), (cos, sin)))

    def apply(self, vector: Vec) -> Vec:
        return Vec(self.cos * vector.x - self.sin * vector.y, self.sin * vector.x + self.cos * vector.y)

    def undo(self, vector: Vec) -> Vec:
        return Vec(self.cos * vector.x + self.sin * vector.y, self.cos * vector.y - self.sin * vector.x)


def select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    """`jnp.where` over whole records."""
    return jax.tree.map(lambda first, second: jnp.where(condition, first, second), chosen, otherwise)


def take(record: Tree, index: Any) -> Tree:
    """Index every array of a record alike."""
    return jax.tree.map(lambda array: array[index], record)


def stack(records: Iterable[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: jnp.stack(arrays), *records)


def least(*values: Scalar) -> Scalar:
    """One CPU instruction a value, where `jnp.minimum` spends several on NaN."""
    return functools.reduce(lambda low, value: jnp.where(low < value, low, value), values)


def greatest(*values: Scalar) -> Scalar:
    return functools.reduce(lambda high, value: jnp.where(high > value, high, value), values)


def clamp(value: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return greatest(least(value, high), low)


def lowest_scoring(candidates: Iterable[tuple[Scalar, Tree]]) -> tuple[Scalar, Tree]:
    """The (score, record) pair with the lowest score, and the earliest among equals."""
    return functools.reduce(lambda best, other: select(other[0] < best[0], other, best), candidates)
