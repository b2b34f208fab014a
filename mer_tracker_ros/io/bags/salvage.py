"""Bags that a crash left without an index, read from the front up to the first record that is not whole."""

import bz2
import io
import sqlite3
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import lz4.frame
import zstandard
from rosbags.typesys.msg import normalize_msgtype

from mer_tracker_ros.messages import NS_PER_S

_BLOCK_BYTES = 1 << 22
_MAX_RECORD_BYTES = 1 << 29
_MCAP_MAGIC, _ROS1_MAGIC = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n"
_MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK, _MCAP_DATA_END = 3, 4, 5, 6, 15
_ROS1_MESSAGE, _ROS1_CHUNK, _ROS1_CONNECTION = b"\x02", b"\x05", b"\x07"
_UNPACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"zstd": lambda packed: zstandard.ZstdDecompressor().stream_reader(packed),
    b"lz4": lz4.frame.open,
    b"bz2": bz2.open,
}
# What the parsers and unpackers raise at a cut.
_CUT = (EOFError, KeyError, ValueError, struct.error, RuntimeError, zstandard.ZstdError, sqlite3.DatabaseError)

_Topics = dict[int, tuple[str, str]]  # by id: name and type
_Stored = tuple[int, int, int, bytes]  # where a scan can resume to get it, topic id, record time, data


class Connection(NamedTuple):
    id: int
    topic: str
    msgtype: str
    msgcount: int


@dataclass
class _Block:
    position: int
    first_ns: int
    last_ns: int
    size: int = 0
    counts: Counter[int] = field(default_factory=Counter)


class SalvagedBag:
    """Has what `BagFiles` uses of a rosbags reader. Making one reads the whole file once, to index it."""

    def __init__(self, path: Path, is_ros1: bool) -> None:
        self._path = path
        self._scanner = _scan_ros1 if is_ros1 else _scan_sqlite if path.suffix == ".db3" else _scan_mcap
        topics: _Topics = {}
        self._blocks: list[_Block] = []
        previous = 0
        for position, topic_id, record_ns, data in self._scan(0, topics):
            if not self._blocks or (self._blocks[-1].size > _BLOCK_BYTES and position != previous):
                self._blocks.append(_Block(position, record_ns, record_ns))
            block, previous = self._blocks[-1], position
            block.first_ns, block.last_ns = min(block.first_ns, record_ns), max(block.last_ns, record_ns)
            block.size += len(data) + 100
            block.counts[topic_id] += 1
        counts = {key: sum(block.counts[key] for block in self._blocks) for key in topics}
        self.connections = [Connection(key, *topics[key], count) for key, count in counts.items()]
        self.message_count = sum(counts.values())
        self.start_time = min((block.first_ns for block in self._blocks), default=0)
        self.end_time = max((block.last_ns + 1 for block in self._blocks), default=0)

    def messages(
        self, connections: Collection[Connection], start_ns: int | None, stop_ns: int | None
    ) -> Iterator[tuple[Connection, int, bytes]]:
        wanted = {connection.id: connection for connection in connections}
        start_ns, stop_ns = start_ns or 0, self.end_time if stop_ns is None else stop_ns
        for block in self._blocks:
            if block.first_ns < stop_ns and block.last_ns >= start_ns and any(block.counts[key] for key in wanted):
                stored = zip(range(block.counts.total()), self._scan(block.position, {}), strict=False)
                for _, (_, key, record_ns, data) in sorted(stored, key=lambda item: item[1][2]):
                    if key in wanted and start_ns <= record_ns < stop_ns:
                        yield wanted[key], record_ns, data

    def _scan(self, position: int, topics: _Topics) -> Iterator[_Stored]:
        with suppress(*_CUT):
            yield from self._scanner(self._path, position, topics)


def _take(file: IO[bytes], size: int) -> bytes:
    if size > _MAX_RECORD_BYTES or len(data := file.read(size)) < size:
        raise EOFError
    return data


def _counted(file: IO[bytes], layout: str = "<I") -> bytes:
    return _take(file, _number(file, layout))


def _number(file: IO[bytes], layout: str) -> int:
    return int(struct.unpack(layout, _take(file, struct.calcsize(layout)))[0])


def _unpacked(file: IO[bytes], size: int, compression: bytes) -> IO[bytes]:
    """As much of the chunk as is there."""
    return _UNPACKERS[compression](io.BytesIO(file.read(min(size, _MAX_RECORD_BYTES))))


def _scan_mcap(path: Path, position: int, topics: _Topics) -> Iterator[_Stored]:
    schemas: dict[int, str] = {}

    def records(file: IO[bytes], chunk_at: int | None) -> Iterator[_Stored]:
        while True:
            at, kind = chunk_at or file.tell(), file.read(1)
            if not kind or kind[0] in (0, _MCAP_DATA_END):
                return
            if kind[0] == _MCAP_CHUNK and not chunk_at:
                _take(file, 36)  # its length, times, unpacked size and checksum
                compression, size = _counted(file), _number(file, "<Q")
                if compression:  # otherwise its records simply follow
                    yield from records(_unpacked(file, size, compression), at)
                continue
            body = io.BytesIO(_counted(file, "<Q"))
            if kind[0] == _MCAP_MESSAGE:
                channel, _, record_ns, _ = struct.unpack("<HIqq", body.read(22))
                yield at, channel, record_ns, body.read()
            elif kind[0] == _MCAP_SCHEMA:
                schema = _number(body, "<H")
                schemas[schema] = _counted(body).decode()
            elif kind[0] == _MCAP_CHANNEL:
                channel, schema = struct.unpack("<HH", body.read(4))
                topics[channel] = _counted(body).decode(), schemas.get(schema, "")

    with path.open("rb") as file:
        if file.read(len(_MCAP_MAGIC)) == _MCAP_MAGIC:
            file.seek(position or len(_MCAP_MAGIC))
            yield from records(file, None)


def _ros1_fields(data: bytes) -> dict[bytes, bytes]:
    file, fields = io.BytesIO(data), {}
    while file.tell() < len(data):
        name, _, fields[name] = _counted(file).partition(b"=")
    return fields


def _scan_ros1(path: Path, position: int, topics: _Topics) -> Iterator[_Stored]:
    def records(file: IO[bytes], chunk_at: int | None) -> Iterator[_Stored]:
        while True:
            at, length = chunk_at or file.tell(), file.read(4)
            if not length:
                return
            header, size = _ros1_fields(_take(file, int.from_bytes(length, "little"))), _number(file, "<I")
            if header[b"op"] == _ROS1_CHUNK and not chunk_at:
                if header[b"compression"] != b"none":
                    # The recorder fills a chunk's size in only when it closes the chunk.
                    with suppress(OSError):  # bz2's word for damaged data
                        yield from records(_unpacked(file, size or _MAX_RECORD_BYTES, header[b"compression"]), at)
                continue
            data, key = _take(file, size), int.from_bytes(header.get(b"conn", b""), "little")
            if header[b"op"] == _ROS1_MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                yield at, key, seconds * NS_PER_S + nanoseconds, data
            elif header[b"op"] == _ROS1_CONNECTION:
                topics[key] = header[b"topic"].decode(), normalize_msgtype(_ros1_fields(data)[b"type"].decode())

    with path.open("rb") as file:
        if file.read(len(_ROS1_MAGIC)) == _ROS1_MAGIC:
            file.seek(position or len(_ROS1_MAGIC))
            yield from records(file, None)


def _scan_sqlite(path: Path, position: int, topics: _Topics) -> Iterator[_Stored]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False)) as database:
        database.execute("PRAGMA writable_schema=ON")  # accepts a file that is shorter than its header says
        topics |= {key: (name, kind) for key, name, kind in database.execute("SELECT id, name, type FROM topics")}
        rows = "SELECT id, topic_id, timestamp, data FROM messages WHERE id >= ? ORDER BY id"
        for row in database.execute(rows, [position]):
            if tuple(map(type, row)) != (int, int, int, bytes):
                return
            yield row
