"""Tables kept as named tuples of arrays, the form that kernels take."""

from typing import Any, TypeVar

import numpy as np

_Table = TypeVar("_Table", bound=tuple[Any, ...])


def joined(first: _Table, second: _Table) -> _Table:
    return type(first)(*map(np.concatenate, zip(first, second, strict=True)))


def picked(table: _Table, rows: np.ndarray | tuple[np.ndarray | int, ...]) -> _Table:
    return type(table)(*(column[rows] for column in table))
