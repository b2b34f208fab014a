"""Files that give the time of every frame: a table with a header, or a plain list."""

import re
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.text.tables import Table, seconds_text
from mer_tracker_ros.messages import NS_PER_S

_TIME_COLUMNS = ("frame_time", "t")
_ID_COLUMNS = ("cam_id", "port")  # Caliscope's name for a camera's number, and its earlier one
_LISTED = re.compile(
    r'"?(\d{1,20}(?:[.,]\d*)?(?:e[+-]?\d\d?)?)"?(?:[\s,;|]+"?([^"]*\.[a-z]{3,4})"?)?[\s,;]*', re.I | re.A
)
# The unit of a plain list shows in the step between frames. Milliseconds would look like a fast camera's microseconds.
_STEPS_BY_UNIT_NS = {NS_PER_S: (0, 1), 1000: (1000, 250_000), 1: (10**6, NS_PER_S)}


class Stamp(NamedTuple):
    t_ns: int
    file_name: str | None = None


Stamps = dict[int | str | None, list[Stamp]]


def read_timestamps(path: Path) -> Stamps:
    """In rising order, by camera number or name, or under None if the file does not tell cameras apart."""
    table = Table(path, [(column,) for column in _TIME_COLUMNS])
    if not table.has_header():
        return {None: _read_list(path)}
    stamps: Stamps = {}
    for row in table:
        time_column = next(column for column in _TIME_COLUMNS if column in row.cells)
        id_column = next((column for column in _ID_COLUMNS if column in row.cells), None)
        camera = row.integer(id_column) if id_column else row.cells.get("camera")
        stamps.setdefault(camera, []).append(Stamp(row.seconds_as_ns(time_column), row.text("file")))
    return {camera: sorted(listed) for camera, listed in stamps.items()}


def _read_list(path: Path) -> list[Stamp]:
    rows: list[tuple[Decimal, str]] = []
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(map(str.strip, lines), 1):
            if listed := _LISTED.fullmatch(line[:1000]):
                rows.append((Decimal(listed[1].replace(",", ".")), (listed[2] or "").replace("\\", "/")))
            elif line.strip(",;") and line[0] != "#" and (rows or line[0] in "-0123456789"):
                raise InputError(f"{path}, line {number}: expected a time, and perhaps an image's name")
    if not rows:
        raise InputError(f"{path} must have a column t or frame_time, or one time on each line")
    rows.sort()
    step = median([later[0] - earlier[0] for earlier, later in pairwise(rows)] or [Decimal(0)])
    unit_ns = next((unit for unit, (least, most) in _STEPS_BY_UNIT_NS.items() if least <= step <= most), None)
    if unit_ns is None or rows[-1][0] * unit_ns >= 2**62 or (step == 1 and all(t % 1 == 0 for t, _ in rows)):
        raise InputError(f"{path}: frames are {step} apart; times must be in seconds, microseconds or nanoseconds")
    return [Stamp(round(t * unit_ns), name) for t, name in rows]


def check_intervals(times_ns: list[int], where: str) -> None:
    for earlier_ns, later_ns in pairwise(times_ns):
        if earlier_ns == later_ns:
            raise InputError(f"{where}: two frames have the time {seconds_text(later_ns)}")
    interval_ns = median([later - earlier for earlier, later in pairwise(times_ns)] or [0])
    if interval_ns > NS_PER_S:
        raise InputError(f"{where}: frames are {interval_ns / NS_PER_S:g} s apart; the times must be in seconds")
