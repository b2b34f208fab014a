"""Stages in other processes: the wire format and the stand-ins."""

import dataclasses
import queue
from pathlib import Path

import numpy as np
import pytest
from live_rehearsal import VIEWPOINT, offline

from mer_tracker_ros import InputError, TrackState
from mer_tracker_ros.live.remote import RemoteError, Server, StandIn
from mer_tracker_ros.live.wire import Decoder, Encoder
from mer_tracker_ros.sync.measurements import Tick
from mer_tracker_ros.tracking.following import Stages


class Loopback:
    name = "stage"

    def __init__(self, make_object):
        self.server, self._replies = Server(make_object), queue.SimpleQueue()

    def send(self, data):
        self._replies.put(memoryview(self.server.answer(data)))

    def receive(self, timeout_s):
        return self._replies.get_nowait()


def test_values_cross_the_wire_unchanged_and_fit_for_kernels():
    value = {1: (None, 2**62, -0.5, "é", [True], {3}), "tick": Tick(5, (), (VIEWPOINT, None)), "state": TrackState.LOST}
    arrays = [np.float32(1.5), np.zeros((0, 3)), np.arange(6, dtype=np.int16).reshape(2, 3).T, np.array([np.nan])]
    decoded, decoded_arrays = Decoder().decode(Encoder().encode((value, arrays)))
    assert repr(decoded) == repr(value) and repr(decoded_arrays) == repr(arrays)
    assert all(one.flags.writeable and one.flags.c_contiguous and one.flags.aligned for one in decoded_arrays[1:])


def test_a_large_array_is_sent_again_only_when_it_changes_and_is_forgotten_with_its_original():
    encoder, decoder, image = Encoder(), Decoder(), np.zeros((480, 640), np.uint8)
    first = decoder.decode(encoder.encode(image))
    assert len(again := encoder.encode(image)) < 100 and decoder.decode(again) is first
    image[7, 7] = 1
    assert decoder.decode(encoder.encode(image))[7, 7] == 1 and not first.any()
    for _ in range(20):
        decoder.decode(encoder.encode(image.copy()))
    assert len(decoder._known) <= 2


def test_the_wire_builds_nothing_but_records_and_refuses_damage():
    with pytest.raises(TypeError, match="cannot be sent"):
        Encoder().encode(Path())
    data = Encoder().encode(Tick(5, (), (VIEWPOINT,)))
    with pytest.raises(InputError, match="not a record"):
        Decoder().decode(data.replace(b'"Tick"', b'"np"  '))
    rng = np.random.default_rng(0)
    for _ in range(500):
        damaged = bytearray(data[: rng.integers(1, len(data) + 200)])
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        try:
            assert isinstance(Decoder().decode(bytes(damaged)), Tick)
        except InputError as error:
            assert "cannot be read" in str(error)


def test_stages_behind_stand_ins_give_the_same_tracks(tiny_rig):
    names = [field.name for field in dataclasses.fields(Stages)]
    stages = Stages(**{name: StandIn(Loopback(lambda name=name: getattr(Stages(), name))) for name in names})
    for far, near in zip(offline(tiny_rig, stages=stages), offline(tiny_rig), strict=True):
        np.testing.assert_array_equal(far.position, near.position)


def test_a_stand_in_reports_a_failure_and_a_restart():
    link = Loopback(list)
    stand_in = StandIn(link)
    stand_in.append(3)
    assert stand_in.pop() == 3
    with pytest.raises(RemoteError, match="IndexError"):
        stand_in.pop()
    link.server = Server(list)
    with pytest.raises(RemoteError, match="restarted"):
        stand_in.copy()
    assert StandIn(link).copy() == []
