"""An MCAP file that has its index. Messages are views of their chunk: rosbags copies each twice, holding the GIL."""

import bisect
import math
import struct
from collections.abc import Collection, Iterator
from operator import itemgetter
from typing import IO

from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.records import Chunk, ChunkIndex
from mcap.stream_reader import get_chunk_data_stream
from mcap.summary import Summary
from rosbags.typesys.msg import normalize_msgtype

from mer_tracker_ros.io.bags.salvage import Connection

_RECORD, _MESSAGE = struct.Struct("<BQ"), struct.Struct("<H4xQ8x")  # kind and length; channel and record time
_Stored = tuple[Connection, int, memoryview]


def full_summary(file: IO[bytes]) -> Summary | None:
    """None unless it lists the chunks and counts each topic's messages."""
    summary = SeekingReader(file).get_summary()
    counts = summary and summary.statistics and summary.statistics.channel_message_counts
    if summary and counts and summary.chunk_indexes and summary.schemas and counts.keys() <= summary.channels.keys():
        return summary
    return None


class IndexedMcap:
    """Has what `BagFiles` uses of a rosbags reader."""

    def __init__(self, file: IO[bytes], summary: Summary) -> None:
        assert summary.statistics
        self._file, self._chunks = file, sorted(summary.chunk_indexes, key=lambda chunk: chunk.message_start_time)
        counts, schemas = summary.statistics.channel_message_counts, summary.schemas
        self.connections = [
            Connection(key, channel.topic, normalize_msgtype(schemas[channel.schema_id].name), counts.get(key, 0))
            for key, channel in summary.channels.items()
            if channel.schema_id in schemas and channel.message_encoding == "cdr"
        ]
        self.message_count = summary.statistics.message_count
        self.start_time, self.end_time = summary.statistics.message_start_time, summary.statistics.message_end_time + 1

    def messages(
        self, connections: Collection[Connection], start_ns: int | None, stop_ns: int | None
    ) -> Iterator[_Stored]:
        wanted = {connection.id: connection for connection in connections}
        first_ns, end_ns = start_ns or 0, math.inf if stop_ns is None else stop_ns
        waiting: list[_Stored] = []  # chunks may overlap in time
        for chunk in self._chunks:
            is_in_span = chunk.message_start_time < end_ns and chunk.message_end_time >= first_ns
            if is_in_span and not wanted.keys().isdisjoint(chunk.message_index_offsets or wanted):
                due = bisect.bisect_right(waiting, chunk.message_start_time, key=itemgetter(1))
                yield from waiting[:due]
                new = [stored for stored in self._read(chunk, wanted) if first_ns <= stored[1] < end_ns]
                waiting = sorted(waiting[due:] + new, key=itemgetter(1))
        yield from waiting

    def _read(self, chunk: ChunkIndex, wanted: dict[int, Connection]) -> Iterator[_Stored]:
        self._file.seek(chunk.chunk_start_offset + _RECORD.size)
        stream, size = get_chunk_data_stream(Chunk.read(ReadDataStream(self._file)), validate_crc=True)
        data, end = memoryview(stream.read(size)), 0
        while end < size:
            kind, length = _RECORD.unpack_from(data, end)
            at, end = end + _RECORD.size, end + _RECORD.size + length
            if kind == Opcode.MESSAGE:
                channel, record_ns = _MESSAGE.unpack_from(data, at)
                if channel in wanted:
                    yield wanted[channel], record_ns, data[at + _MESSAGE.size : end]
        if end != chunk.uncompressed_size or end != size:
            raise EOFError("a chunk is not as long as its index says")
