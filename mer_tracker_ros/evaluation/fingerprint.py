"""Digests that tell whether a stored result still belongs to its inputs and to this code."""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import cv2
import numba
import numpy as np

_PACKAGE = Path(__file__).parents[1]


def content_fingerprint(path: Path) -> str:
    """Of a file, or of every file under a folder."""
    return _digest(path, filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path])


@cache
def code_fingerprint() -> str:
    """From the sources and weights, as the version number does not change with every edit."""
    files = [*_PACKAGE.rglob("*.py"), *filter(Path.is_file, _PACKAGE.glob("weights/**/*"))]
    return f"{_digest(_PACKAGE, files)} {np.__version__} {numba.__version__} {cv2.__version__}"


def _digest(root: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(repr((path.relative_to(root).as_posix(), path.stat().st_size)).encode())
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()
