"""The Event-Camera Dataset's folder: events.txt (t x y p), images.txt (t path) and calib.txt. Times are seconds."""

from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.io.arrival import in_order_of_arrival
from mer_tracker_ros.io.bags.ros_images import DamagedImageError, decode_picture
from mer_tracker_ros.io.files.decoded import EventArrays, event_batches
from mer_tracker_ros.io.source import FoundCamera, Span
from mer_tracker_ros.jit import lean
from mer_tracker_ros.messages import NS_PER_S, Frame, Message, Transform
from mer_tracker_ros.rig import Rig

_DAVIS240_SIZE = (240, 180)
_BLOCK_BYTES = 1 << 18
_SHORTEST_LINE_BYTES = len(b"0 0 0 0\n")
_NEWLINE, _SPACE, _HASH, _MINUS, _POINT, _ZERO = b"\n #-.0"


def is_event_dataset(path: Path) -> bool:
    return (path / "events.txt").is_file() or (path / "images.txt").is_file()


class EventDatasetSource:
    def __init__(self, folder: Path, span: Span) -> None:
        self._events_path = folder / "events.txt"
        self._images = _read_image_list(folder / "images.txt")
        self.transforms: list[Transform] = []
        event_times_ns = _first_and_last_ns(self._events_path) if self._events_path.exists() else []
        times_ns = event_times_ns + [t_ns for t_ns, _ in self._images]
        if not times_ns:
            raise InputError(f"{folder} has neither events nor images")
        if len(set(event_times_ns)) > 1 and not any(t_ns % NS_PER_S for t_ns in event_times_ns):
            raise InputError(f"{self._events_path}: the times are whole numbers; they must be seconds, with decimals")
        self._span_ns = span.within(min(times_ns), max(times_ns))
        width, height = _read_image(self._images[0][1], False).shape[::-1] if self._images else _DAVIS240_SIZE
        lens = _read_lens(folder / "calib.txt")
        self.cameras = [FoundCamera("camera", width, height, bool(self._images), bool(event_times_ns), lens=lens)]

    def span_ns(self, rig: Rig) -> tuple[int, int]:
        return self._span_ns

    def messages(self, rig: Rig, colour: bool) -> Iterator[Message]:
        (camera,), (start_ns, end_ns) = rig.cameras, self._span_ns
        blocks = _event_blocks(self._events_path) if camera.has_events else iter(())
        images = [(t_ns, path) for t_ns, path in self._images if start_ns <= t_ns <= end_ns]
        frames = (Frame(camera.name, t_ns, _read_image(path, colour), t_ns) for t_ns, path in images)
        return in_order_of_arrival([event_batches(self._events_path, camera, blocks, start_ns, end_ns), frames])


def _lines(path: Path) -> list[tuple[int, str]]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines() if path.exists() else []
    return [(number, text) for number, text in enumerate(map(str.strip, lines), 1) if text and text[0] != "#"]


def _read_image_list(path: Path) -> list[tuple[int, Path]]:
    images = []
    for number, line in _lines(path):
        try:
            seconds, name = line.split(maxsplit=1)
            images.append((int(np.int64(round(Decimal(seconds) * NS_PER_S))), path.parent / name.replace("\\", "/")))
        except (ValueError, ArithmeticError):
            raise InputError(f"{path}, line {number}: expected a time in seconds and a path") from None
    return sorted(images)


def _read_image(path: Path, colour: bool) -> np.ndarray:
    try:
        return decode_picture(np.fromfile(path, np.uint8), colour)
    except DamagedImageError as error:
        raise InputError(f"{path}: {error}") from None


def _read_lens(path: Path) -> Lens | None:
    words = [word for _, line in _lines(path) for word in line.split()]
    if not words:
        return None
    try:
        fx, fy, cx, cy, *distortion = map(float, words)
        return Lens(fx, fy, cx, cy, "plumb_bob", tuple(distortion))
    except ValueError:
        raise InputError(f"{path} must hold fx fy cx cy k1 k2 p1 p2 k3") from None


def _first_and_last_ns(path: Path) -> list[int]:
    first = next((t_ns for t_ns, *_ in _event_blocks(path) if len(t_ns)), None)
    if first is None:
        return []
    tail = [t_ns for t_ns, *_ in _event_blocks(path, max(path.stat().st_size - _BLOCK_BYTES, 0)) if len(t_ns)]
    if not tail:
        raise InputError(f"{path} ends in a long stretch without events")
    return [int(first[0]), int(tail[-1].max())]


def _event_blocks(path: Path, offset: int = 0) -> Iterator[EventArrays]:
    """From the first whole line after `offset`."""
    with path.open("rb") as file:
        file.seek(offset)
        if offset:
            file.readline(_BLOCK_BYTES)
        while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
            text = block.removeprefix(b"\xef\xbb\xbf")
            fields = np.empty((4, len(text) // _SHORTEST_LINE_BYTES + 2), np.int64)
            count, bad_at = _parse_events(np.frombuffer(text + b"\n", np.uint8), fields)
            if bad_at >= 0:
                line = text[text.rfind(b"\n", 0, bad_at) + 1 :].partition(b"\n")[0][:60].decode(errors="replace")
                raise InputError(f"{path}: the line {line.strip()!r} is not 't x y p', with t in seconds")
            t_ns, x, y, polarity = fields[:, :count]
            yield t_ns.copy(), x.astype(np.uint16), y.astype(np.uint16), (polarity > 0).astype(np.uint8)


@lean
def _parse_events(text: np.ndarray, fields: np.ndarray) -> tuple[int, int]:
    """Fills `fields[4, N]` from lines that all end in a newline. Returns the count, and where a fault is or -1.

    Unlike np.loadtxt, this keeps times exact and lets the tracker's thread run.
    """
    at = count = column = 0
    while at < len(text):
        if text[at] == _HASH:
            while text[at] != _NEWLINE:
                at += 1
        if text[at] <= _SPACE:
            if text[at] == _NEWLINE and column:
                if column != 4:
                    return count, at
                count, column = count + 1, 0
            at += 1
            continue
        sign = -1 if text[at] == _MINUS else 1
        begin = at = at + (sign < 0)
        whole, billionths, place = 0, 0, NS_PER_S
        while _ZERO <= text[at] <= _ZERO + 9 and whole < 900_000_000:
            whole, at = 10 * whole + (int(text[at]) - _ZERO), at + 1
        if at > begin and text[at] == _POINT:
            at += 1
            while _ZERO <= text[at] <= _ZERO + 9:
                place //= 10
                billionths, at = billionths + place * (int(text[at]) - _ZERO), at + 1
        is_bad_integer = column > 0 and (billionths > 0 or whole > (1 if column == 3 else 65535))
        if at == begin or text[at] > _SPACE or column == 4 or is_bad_integer or (sign < 0 and column in (1, 2)):
            return count, at
        fields[column, count] = sign * (whole * NS_PER_S + billionths if column == 0 else whole)
        column += 1
    return count, -1
