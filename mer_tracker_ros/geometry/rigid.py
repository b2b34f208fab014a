"""Vectors, rotations and small matrices for kernels. Vectors are tuples, which cost no allocation."""

import math

import numpy as np

from mer_tracker_ros.jit import inlined, lean

Vector = tuple[float, float, float]


@inlined
def vector_at(values: np.ndarray, first: int) -> Vector:
    return values[first], values[first + 1], values[first + 2]


@inlined
def row_of(table: np.ndarray, row: int) -> Vector:
    return table[row, 0], table[row, 1], table[row, 2]


@inlined
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def scaled(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def along(a: Vector, direction: Vector, distance: float) -> Vector:
    return a[0] + direction[0] * distance, a[1] + direction[1] * distance, a[2] + direction[2] * distance


@inlined
def unit(a: Vector) -> Vector:
    return scaled(a, 1 / math.sqrt(dot(a, a) + 1e-300))


@inlined
def tangents(normal: Vector) -> tuple[Vector, Vector]:
    first = unit(cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.7 else (0.0, 1.0, 0.0)))
    return first, cross(normal, first)


@lean
def chained(outer: Vector, inner: Vector) -> Vector:
    """The rotation vector of `outer` after `inner`, at most half a turn long."""
    half_a, half_b = math.sqrt(dot(outer, outer)) / 2, math.sqrt(dot(inner, inner)) / 2
    a, b = scaled(unit(outer), math.sin(half_a)), scaled(unit(inner), math.sin(half_b))
    real = math.cos(half_a) * math.cos(half_b) - dot(a, b)
    imaginary = along(along(cross(a, b), b, math.cos(half_a)), a, math.cos(half_b))
    angle = 2 * math.atan2(math.sqrt(dot(imaginary, imaginary)), abs(real))
    return scaled(unit(imaginary), angle if real >= 0 else -angle)


# An affine map as the images of the three axes and of the origin.
Affine = tuple[Vector, Vector, Vector, Vector]


@inlined
def affine_of(matrix: np.ndarray) -> Affine:
    return (
        (matrix[0, 0], matrix[1, 0], matrix[2, 0]),
        (matrix[0, 1], matrix[1, 1], matrix[2, 1]),
        (matrix[0, 2], matrix[1, 2], matrix[2, 2]),
        (matrix[0, 3], matrix[1, 3], matrix[2, 3]),
    )


@lean
def turn_of(rotation: Vector) -> Affine:
    """From a rotation vector."""
    angle, (x, y, z) = math.sqrt(dot(rotation, rotation)), unit(rotation)
    sine, cosine = math.sin(angle), math.cos(angle)
    axis = scaled((x, y, z), 1 - cosine)
    return (
        along((cosine, sine * z, -sine * y), axis, x),
        along((-sine * z, cosine, sine * x), axis, y),
        along((sine * y, -sine * x, cosine), axis, z),
        (0.0, 0.0, 0.0),
    )


@inlined
def map_direction(affine: Affine, a: Vector) -> Vector:
    return along(along(scaled(affine[0], a[0]), affine[1], a[1]), affine[2], a[2])


@inlined
def map_point(affine: Affine, a: Vector) -> Vector:
    return along(affine[3], map_direction(affine, a), 1.0)


@inlined
def map_transposed(affine: Affine, a: Vector) -> Vector:
    """Carries a gradient back through the map."""
    return dot(affine[0], a), dot(affine[1], a), dot(affine[2], a)


@inlined
def composed(outer: Affine, inner: Affine) -> Affine:
    x, y, z = map_direction(outer, inner[0]), map_direction(outer, inner[1]), map_direction(outer, inner[2])
    return x, y, z, map_point(outer, inner[3])


@inlined
def inverted(affine: Affine) -> Affine:
    x, y, z, origin = affine
    scale = 1 / dot(x, cross(y, z))
    a, b, c = scaled(cross(y, z), scale), scaled(cross(z, x), scale), scaled(cross(x, y), scale)
    shift = -dot(a, origin), -dot(b, origin), -dot(c, origin)
    return (a[0], b[0], c[0]), (a[1], b[1], c[1]), (a[2], b[2], c[2]), shift
