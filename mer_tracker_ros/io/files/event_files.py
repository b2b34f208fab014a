"""Files that hold one camera's events: Prophesee RAW, and HDF5 as DSEC lays it out. Both count microseconds."""

import bisect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mer_tracker_ros.codecs import EventDecoder
from mer_tracker_ros.errors import InputError, missing_extra
from mer_tracker_ros.io.files.decoded import EventArrays

_NS_PER_US = 1000
_BLOCK_BYTES, _BLOCK_EVENTS = 1 << 18, 1 << 18
_MAX_HEADER_LINES, _MAX_LINE_BYTES = 200, 1000
_MAX_ADDRESS = 2048
_SENSOR_SIZES = [(240, 180), (304, 240), (346, 260), (320, 320), (640, 480), (1280, 720)]
_SIZE_BY_PLUGIN = {"gen3": (640, 480), "gen4": (1280, 720), "imx636": (1280, 720), "genx320": (320, 320)}
_MAX_TIME_US = 1 << 52
_MAX_LENGTH_US = 10 * 3600 * 10**6
_MIN_EVENTS_PER_S = 2000  # less than the noise of a covered sensor: the times are then in a smaller unit


class RawEvents:
    def __init__(self, path: Path) -> None:
        self._path = path
        header, self._data_at = _raw_header(path)
        name = header.get("format", "").partition(";")[0] or "evt" + header.get("evt", "").removesuffix(".0")
        if name not in ("evt2", "evt3"):
            found = f"it is {name.upper()}" if name != "evt" else "its header names no format"
            raise InputError(f"{path} is not a Prophesee RAW file in EVT2 or EVT3: {found}")
        self._encoding = name
        self.size = _raw_size(header)

    def blocks(self, start_ns: int | None = None) -> Iterator[EventArrays]:
        """From the beginning, as only that tells how often the clock has wrapped."""
        decoder = EventDecoder(self._encoding, _MAX_ADDRESS, _MAX_ADDRESS)
        with self._path.open("rb") as file:
            file.seek(self._data_at)
            while data := file.read(_BLOCK_BYTES):
                yield decoder.decode(data)[:4]

    def last_ns(self, enough_ns: int | None) -> int:
        last_ns = 0
        for t_ns, *_ in self.blocks():
            last_ns = int(t_ns.max(initial=last_ns))
            if enough_ns is not None and last_ns > enough_ns:
                break
        return last_ns


def _raw_header(path: Path) -> tuple[dict[str, str], int]:
    header, end = {}, 0
    with path.open("rb") as file:
        for _ in range(_MAX_HEADER_LINES):
            line = re.fullmatch(rb"% ([!-~]+) ?([^\x00-\x08\n]*)\n", file.readline(_MAX_LINE_BYTES))
            if not line:
                break
            header[line[1].decode().lower()], end = line[2].decode(errors="replace").strip().lower(), file.tell()
            if "end" in header:
                break
    return header, end


def _raw_size(header: dict[str, str]) -> tuple[int, int] | None:
    stated = dict(re.findall(r"(width|height)=([0-9]+)", header.get("format", "")))
    if len(stated) == 2:
        return int(stated["width"]), int(stated["height"])
    if geometry := re.fullmatch(r"([0-9]+)x([0-9]+)", header.get("geometry", "")):
        return int(geometry[1]), int(geometry[2])
    return next((size for word, size in _SIZE_BY_PLUGIN.items() if word in header.get("plugin_name", "")), None)


class Hdf5Events:
    size = None

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._opened() as ((t_us, *_), _):
            length_us = int(t_us[-1]) - int(t_us[0]) if len(t_us) else 0
            is_sparse = len(t_us) * 10**6 < _MIN_EVENTS_PER_S * length_us and length_us > 60 * 10**6
            if length_us > _MAX_LENGTH_US or is_sparse:
                raise InputError(f"{path}: {len(t_us)} events span {length_us / 1e6:.0f} s; t must be in microseconds")

    def blocks(self, start_ns: int | None = None) -> Iterator[EventArrays]:
        with self._opened() as (columns, offset_us):
            start_us = None if start_ns is None else start_ns // _NS_PER_US - offset_us
            first = 0 if start_us is None else bisect.bisect_left(columns[0], start_us, key=int)
            for at in range(first, len(columns[0]), _BLOCK_EVENTS):
                t_us, x, y, polarity = (column[at : at + _BLOCK_EVENTS] for column in columns)
                if min(x.min(), y.min()) < 0 or max(x.max(), y.max()) > 0xFFFF:
                    raise InputError(f"{self._path}: x and y must be pixels from 0 up")
                if max(abs(int(t_us.min()) + offset_us), abs(int(t_us.max()) + offset_us)) > _MAX_TIME_US:
                    raise InputError(f"{self._path}: t must be in microseconds")
                t_ns = (t_us.astype(np.int64) + offset_us) * _NS_PER_US
                yield t_ns, x.astype(np.uint16), y.astype(np.uint16), (polarity > 0).view(np.uint8)

    def last_ns(self, enough_ns: int | None) -> int:
        with self._opened() as ((t_us, *_), offset_us):
            return (int(t_us[-1]) + offset_us) * _NS_PER_US

    @contextmanager
    def _opened(self) -> Iterator[tuple[list[Any], int]]:
        """The columns t, x, y and p, and what to add to t."""
        try:
            import h5py
            import hdf5plugin  # noqa: F401  (importing it teaches HDF5 the Blosc compression that DSEC uses)
        except ImportError:
            raise missing_extra(f"reading {self._path}", "hdf5") from None
        try:
            with h5py.File(self._path, "r", rdcc_nbytes=1 << 24) as file:
                group = file.get("events", file)
                columns: list[Any] = [group.get(name) if isinstance(group, h5py.Group) else None for name in "txyp"]
                if not all(isinstance(c, h5py.Dataset) and c.ndim == 1 and c.dtype.kind in "iub" for c in columns):
                    raise InputError(
                        f"{self._path} must hold whole numbers in events/t, events/x, events/y and events/p"
                    )
                if len({np.shape(column) for column in columns}) > 1:
                    raise InputError(f"{self._path}: t, x, y and p differ in length")
                yield columns, int(np.ravel(file["t_offset"])[0]) if "t_offset" in file else 0
        except InputError:
            raise
        except (OSError, KeyError, ValueError, RuntimeError, TypeError, IndexError) as error:
            raise InputError(f"{self._path} is damaged, cut short or not HDF5: {error}") from None


EventFile = RawEvents | Hdf5Events
EVENT_FILES: dict[str, type[EventFile]] = {".raw": RawEvents, ".h5": Hdf5Events, ".hdf5": Hdf5Events}


def sensor_holding(x: np.ndarray, y: np.ndarray) -> tuple[int, int]:
    """The smallest of the usual sensors that these events fit on."""
    least = int(x.max()) + 1, int(y.max()) + 1
    return next((size for size in _SENSOR_SIZES if size[0] >= least[0] and size[1] >= least[1]), least)
