"""Algebra on matrices of up to 24 rows, where a call into BLAS would cost more than the arithmetic."""

import numpy as np

from mer_tracker_ros.jit import inlined, kernel


@kernel
def block(matrix: np.ndarray, row: int, column: int, rows: int, columns: int) -> np.ndarray:
    out = np.empty((rows, columns))
    for i in range(rows):
        for j in range(columns):
            out[i, j] = matrix[np.uint64(row + i), np.uint64(column + j)]
    return out


@kernel
def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            factor = a[i, k]
            for j in range(b.shape[1]):
                out[i, j] += factor * b[k, j]
    return out


@inlined
def eliminate(system: np.ndarray, size: int, columns: int) -> None:
    """Turn [A | B] into [. | inverse(A) B] in place. Without pivoting: A's leading minors must be positive.

    Rows past `size` become the equations of the other unknowns, without those that A is of.
    """
    for k in range(size):
        scale = 1 / system[k, k]
        for j in range(k + 1, columns):
            system[k, np.uint64(j)] *= scale
        for i in range(len(system)):
            factor = system[i, k]
            if i != k:
                for j in range(k + 1, columns):
                    system[i, np.uint64(j)] -= factor * system[k, np.uint64(j)]


@kernel
def inverse(matrix: np.ndarray) -> np.ndarray:
    """Of a positive definite matrix."""
    size = len(matrix)
    system = np.zeros((size, 2 * size))
    for i in range(size):
        system[i, size + i] = 1
        for j in range(size):
            system[i, j] = matrix[i, j]
    eliminate(system, size, 2 * size)
    return block(system, 0, size, size, size)
