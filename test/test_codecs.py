import json
from itertools import groupby

import event_data
import numpy as np
import pytest

from mer_tracker_ros.codecs import ENCODINGS, Decoded, EventDecoder
from mer_tracker_ros.errors import InputError


def decode_recut(encoding, size, packets, seed):
    """Join (time base, bytes) packets and cut them again at random bytes."""
    rng, decoder, parts = np.random.default_rng(seed), EventDecoder(encoding, *size), []
    for time_base_ns, group in groupby(packets, key=lambda packet: packet[0]):
        data = np.concatenate([data for _, data in group])
        cuts = np.sort(rng.integers(0, len(data) + 1, 3 + len(data) // 5000))
        parts += [decoder.decode(piece, time_base_ns) for piece in np.split(data, cuts)]
    return Decoded(*map(np.concatenate, zip(*parts, strict=True)))


def decode_bag(path, topic="/event_camera/events"):
    messages = [message for _, message in event_data.bag_packets(path, topic)]
    encoding, size = messages[0].encoding, (messages[0].width, messages[0].height)
    decoder = EventDecoder(encoding, *size)
    as_recorded = zip(*(decoder.decode(message.events, message.time_base) for message in messages), strict=True)
    recut = decode_recut(encoding, size, [(message.time_base, message.events) for message in messages], seed=1)
    for parts, field in zip(as_recorded, recut, strict=True):
        assert np.array_equal(np.concatenate(parts), field)
    return recut


def sums(events):
    return len(events.t_ns), *(int(field.sum(dtype=np.int64)) for field in (events.polarity, events.x, events.y))


def words(*values):
    return np.array(values, "<u2").view(np.uint8)


EVENTS_1 = (343474, 125183, 116731888, 80879209), 2851601611994000, 7139845000, 9218023000
REAL_BAGS = {
    "test_data_evt3_trigger": ((82469, 41439, 42078718, 31656267), 1222326831810000, 14224870000, 15476187000),
    "test_events_1": EVENTS_1,
    "test_events_1.bag": EVENTS_1,
    "test_data_libcaer_rollover": (
        (334331, 181908, 111651612, 82801007),
        15762826572202229126,
        1702309120762236018,
        1702309122762222018,
    ),
    "test_events_2": (
        (571266, 211043, 118469679, 78763572),
        (335555680277000 + 571266 * 1744227144732712000) % 2**64,
        1744227144732712000,
        1744227145732708000,
    ),
    "test_data_mono_cd": ((100, 50, 34450, 26450), 4950000, 0, 99000),
}


@pytest.mark.parametrize("name", REAL_BAGS)
def test_real_bags_match_their_checksums(shared, name):
    events = decode_bag(shared / "real/event_packet_bags" / name)
    assert (sums(events), int(events.t_ns.view(np.uint64).sum()), *events.t_ns[[0, -1]].tolist()) == REAL_BAGS[name]


def test_real_triggers(shared):
    bags = shared / "real/event_packet_bags"
    assert decode_bag(bags / "test_data_evt3_trigger").triggers.tolist() == [[14547491000, 0, 0], [14549491000, 1, 0]]
    events = decode_bag(bags / "test_events_1")
    t_ns, edge, channel = events.triggers.T
    assert (np.bincount(edge).tolist(), set(channel), t_ns[0]) == ([2078, 2079], {6}, 7139840000)
    assert t_ns.sum() + events.t_ns.sum() == 2885601049874000


def test_real_vectors_and_wrap(shared):
    data = np.fromfile(shared / "real/prophesee_raw/evt3.raw", np.uint8, offset=225)
    events = decode_recut("evt3", (1280, 720), [(0, data)], seed=2)
    assert (*sums(events), events.t_ns.sum()) == (1218618, 553295, 606868036, 367486055, 18523856550493000)


@pytest.mark.parametrize("scene", ["drop", "rotor", "jelly"])
def test_reference_recordings_match_their_checksums(shared, scene):
    for camera, expected in json.loads((shared / "reference" / scene / "events.json").read_text()).items():
        events = decode_bag(shared / "reference" / scene / "bag", f"/{camera}/events")
        assert sums(events) == tuple(expected[key] for key in ("events", "on_events", "sum_x", "sum_y"))
        assert events.t_ns[[0, -1]].tolist() == [1000 * expected["first_sensor_us"], 1000 * expected["last_sensor_us"]]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("encoding", "start_us"), [("evt3", 2**24 - 50_000), ("libcaer", 2**31 - 50_000), ("libcaer_cmp", 0), ("mono", 0)]
)
def test_round_trip_across_cuts_and_wraps(encoding, start_us, seed):
    rng = np.random.default_rng(seed)
    t_us = start_us + np.sort(rng.integers(0, 100_000, 3000))
    x, y, polarity = (rng.integers(0, top, 3000) for top in (70, 50, 2))
    events = decode_recut(encoding, (64, 48), [(7, getattr(event_data, encoding)(t_us, x, y, polarity))], seed)
    expected = np.stack([1000 * t_us + (0 if encoding == "evt3" else 7), x, y, polarity])
    assert np.array_equal(np.stack(events[:4]), expected[:, (x < 64) & (y < 48)])


def test_vectors_triggers_and_status_words():
    events = EventDecoder("evt3", 64, 48).decode(words(0x8001, 0x6002, 0x0805, 0x380A, 0x4801, 0xE123, 0x5F02, 0xA301))
    assert (events.x.tolist(), set(events.y), set(events.polarity)) == ([10, 21, 23], {5}, {1})
    assert events.triggers.tolist() == [[4098000, 1, 3]]
    events = EventDecoder("libcaer_cmp", 64, 48).decode(words(0x2007, 0x4803, 0x5081, 0x1009, 0x5001), 100)
    assert np.stack(events[:4]).tolist() == [[100, 100, 9100], [7, 7, 7], [3, 10, 11], [1, 1, 1]]
    packet = event_data.mono(*np.array([[5], [0], [2], [1]]))
    assert EventDecoder("trigger", 64, 48).decode(packet, 100).triggers.tolist() == [[5100, 1, 2]]


def test_after_a_gap_evt3_waits_for_its_state_and_keeps_its_wraps():
    decoder = EventDecoder("evt3", 64, 48)
    decoder.decode(event_data.evt3(np.array([2**24 - 1, 2**24 + 1]), 1, 1, 1)[:-1])
    decoder.skip_gap()
    events = decoder.decode(words(0x2001, 0x6005, 0x8002, 0x2002, 0x6007, 0x2003, 0x0009, 0x4FFF, 0x2004))
    assert np.stack(events[:3]).tolist() == [[1000 * (2**24 + 2 * 4096 + 7)], [4], [9]]


@pytest.mark.parametrize("bit", range(1, 12))
def test_a_bit_error_in_time_high_is_ignored(bit):
    t_us = np.arange(5_000_000, 5_000_100)
    data = event_data.evt3(t_us, 1, 1, 1)
    data.view("<u2")[4 * 50] ^= 1 << bit
    assert np.array_equal(EventDecoder("evt3", 64, 48).decode(data).t_ns, 1000 * t_us)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_noise_stays_inside_the_sensor_and_the_buffers(encoding):
    rng, decoder = np.random.default_rng(0), EventDecoder(encoding, 1500, 1500)
    for _ in range(300):
        data = rng.integers(0, 256, rng.integers(0, 3000), np.uint8)
        events = decoder.decode(data, int(rng.integers(0, 2**64, dtype=np.uint64)))
        assert (events.x < 1500).all() and (events.y < 1500).all() and (events.polarity < 2).all()
        assert len(events.t_ns) < len(events.t_ns.base)


def test_unknown_encodings_and_huge_packets_are_refused():
    with pytest.raises(InputError, match="'evt9' is not one of evt2, evt3"):
        EventDecoder("evt9", 64, 48)
    with pytest.raises(InputError, match="the limit is"):
        EventDecoder("evt3", 64, 48).decode(np.full(6_000_000, 0x4F, np.uint8))
