"""Tables kept as named tuples of arrays, the form that kernels take."""

from typing import Any

import numpy as np


def joined[Table: tuple[Any, ...]](first: Table, second: Table) -> Table:
    return type(first)(*map(np.concatenate, zip(first, second, strict=True)))


def picked[Table: tuple[Any, ...]](table: Table, rows: np.ndarray | tuple[np.ndarray | int, ...]) -> Table:
    return type(table)(*(column[rows] for column in table))
