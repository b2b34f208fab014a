"""Tracks as a ROS 2 bag in one MCAP file, written and read a tick at a time."""

import json
import logging
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mcap.exceptions import EndOfFile, McapError
from mcap.records import Channel, McapRecord, Message, Metadata, Schema
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, Writer
from rosbags.serde import SerdeError

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.tracks.track_arrays import FORMAT_VERSION, TrackHeader, check_version
from mer_tracker_ros.io.tracks.track_message import MESSAGE_TYPE, deserialize, serialize, track_typestore
from mer_tracker_ros.messages import Tracks

_log = logging.getLogger(__name__)

TOPIC = "/tracks"
_METADATA_NAME = "mer_tracker_ros"
_CHUNK_BYTES = 1 << 18  # the most that a killed run loses
_MAX_RECORD_BYTES = 1 << 28


class StreamWriter:
    def __init__(self, file: IO[bytes], header: TrackHeader) -> None:
        self._frame = header.frame
        # Floats hardly compress, and this runs on the real-time path.
        self._mcap = Writer(file, _CHUNK_BYTES, CompressionType.NONE)
        self._mcap.start(profile="ros2")
        self._mcap.add_metadata(
            _METADATA_NAME,
            {
                "format_version": str(FORMAT_VERSION),
                "frame": header.frame,
                "dimensions": str(header.dimensions),
                "cameras": json.dumps(header.cameras),
                "settings": json.dumps(dict(header.settings), default=str),
            },
        )
        definition, _ = track_typestore().generate_msgdef(MESSAGE_TYPE, ros_version=2)
        schema = self._mcap.register_schema(MESSAGE_TYPE, "ros2msg", definition.encode())
        self._channel = self._mcap.register_channel(TOPIC, "cdr", schema, {"offered_qos_profiles": ""})

    def write(self, tracks: Tracks) -> None:
        record_ns = max(int(tracks.t_ns), 0)
        self._mcap.add_message(self._channel, record_ns, serialize(tracks, self._frame), record_ns)

    def finish(self) -> None:
        self._mcap.finish()


class TrackStream:
    """Can be iterated many times. Also reads a recording of the live topic, and a file that a crash cut short."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._has_warned = False
        header = next(self._contents(), None)
        if not isinstance(header, TrackHeader):
            raise InputError(f"{path} holds no {MESSAGE_TYPE} messages")
        self.header = header

    def __iter__(self) -> Iterator[Tracks]:
        return (item for item in self._contents() if isinstance(item, Tracks))

    def _contents(self) -> Iterator[TrackHeader | Tracks]:
        """The header, then the ticks."""
        schemas: set[int] = set()
        channels: dict[int, str] = {}
        header = None
        for record in self._records():
            try:
                if isinstance(record, Metadata) and record.name == _METADATA_NAME:
                    yield (header := self._parse_header(record.metadata))
                elif isinstance(record, Schema) and record.name == MESSAGE_TYPE:
                    schemas.add(record.id)
                elif isinstance(record, Channel) and record.schema_id in schemas:
                    channels[record.id] = record.topic
                elif isinstance(record, Message) and record.channel_id in channels:
                    if len(set(channels.values())) > 1:
                        raise InputError(f"{self._path} has several track topics: {', '.join(channels.values())}")
                    tracks, frame = deserialize(record.data)
                    if header is None:
                        yield (header := TrackHeader(frame, tracks.position.shape[1]))
                    yield tracks
            except InputError:
                raise
            except (SerdeError, struct.error, ValueError, KeyError, TypeError) as error:
                raise InputError(f"{self._path} is damaged: {error}") from error

    def _parse_header(self, fields: dict[str, str]) -> TrackHeader:
        check_version(fields["format_version"], self._path)
        if fields["dimensions"] not in ("2", "3"):
            raise ValueError("tracks must be 2D or 3D")
        cameras, settings = tuple(json.loads(fields["cameras"])), dict(json.loads(fields["settings"]))
        return TrackHeader(fields["frame"], int(fields["dimensions"]), cameras, settings)

    def _records(self) -> Iterator[McapRecord]:
        try:
            with self._path.open("rb") as file:
                try:
                    yield from StreamReader(file, validate_crcs=True, record_size_limit=_MAX_RECORD_BYTES).records
                except (McapError, struct.error, ValueError, OverflowError, MemoryError) as error:
                    if file.tell() <= len(b"\x89MCAP0\r\n"):
                        raise InputError(f"{self._path} is not an MCAP file") from error
                    if not isinstance(error, EndOfFile) and file.read(1):
                        raise InputError(f"{self._path} is damaged: {error}") from error
                    if not self._has_warned:
                        _log.warning("%s was cut short; reading the ticks before the cut", self._path)
                        self._has_warned = True
        except OSError as error:
            raise InputError(f"cannot read {self._path}: {error.strerror}") from error
