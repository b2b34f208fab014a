import io

import numpy as np
import pytest
from mcap.writer import CompressionType, IndexType, Writer

from mer_tracker_ros.io.bags.indexed_mcap import IndexedMcap, full_summary


def written(records, **options):
    file = io.BytesIO()
    writer = Writer(file, chunk_size=300, **options)
    writer.start("ros2")
    schema = writer.register_schema("std_msgs/msg/Empty", "ros2msg", b"")
    channels = [writer.register_channel(f"/topic{n}", "cdr", schema) for n in range(3)]
    for topic, t_ns, data in records:
        writer.add_message(channels[topic], t_ns, data, t_ns)
    writer.finish()
    return file


@pytest.mark.parametrize("compression", list(CompressionType))
@pytest.mark.parametrize("indexes", [IndexType.ALL, IndexType.CHUNK])
def test_any_span_of_overlapping_chunks_comes_in_time_order(compression, indexes):
    rng = np.random.default_rng(0)
    times_ns = np.argsort(np.arange(300) + rng.normal(0, 20, 300)).tolist()
    records = [(int(rng.integers(3)), t_ns, rng.bytes(rng.integers(1, 60))) for t_ns in times_ns]
    file = written(records, compression=compression, index_types=indexes)
    file.seek(0)
    bag = IndexedMcap(file, full_summary(file))
    assert (bag.message_count, bag.start_time, bag.end_time) == (300, 0, 300)
    for start_ns, stop_ns in [(None, None), *np.sort(rng.integers(0, 300, (10, 2))).tolist()]:
        found = [
            (one.topic, t_ns, bytes(data)) for one, t_ns, data in bag.messages(bag.connections[:2], start_ns, stop_ns)
        ]
        span = range(300)[start_ns:stop_ns]
        expected = [(f"/topic{topic}", t_ns, data) for topic, t_ns, data in records if topic < 2 and t_ns in span]
        assert found == sorted(expected, key=lambda record: record[1])


def test_a_changed_byte_fails_its_checksum():
    stored = written([(0, 1, b"as written")], compression=CompressionType.NONE).getvalue()
    file = io.BytesIO(stored.replace(b"as written", b"as altered"))
    bag = IndexedMcap(file, full_summary(file))
    with pytest.raises(ValueError, match="crc"):
        list(bag.messages(bag.connections, None, None))


@pytest.mark.parametrize("lacking", [{"use_chunking": False}, {"use_statistics": False}, {"repeat_channels": False}])
def test_a_file_with_less_of_an_index_is_left_to_rosbags(lacking):
    assert full_summary(io.BytesIO(written([(0, 1, b"x")], **lacking).getvalue())) is None
