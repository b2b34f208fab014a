"""Pacing a bag, and timing and scoring a pass over it."""

import dataclasses

import numpy as np
import pytest
from live_rehearsal import MS, Rehearsal, offline

from mer_tracker_ros import Config, open_recording
from mer_tracker_ros.evaluation.metrics import score_3d
from mer_tracker_ros.evaluation.truth import Truth
from mer_tracker_ros.io.bags import ros_messages
from mer_tracker_ros.io.bags.ros_types import EVENT_PACKET
from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.tracks.track_arrays import TrackArrays
from mer_tracker_ros.live.pace import Pace
from mer_tracker_ros.live.passes import Pass


def test_a_pass_is_timed_from_the_packet_that_closes_each_slice_and_scored_whatever_its_ids(tiny_rig):
    records, ticks = Rehearsal(tiny_rig).records, [tick for tick in offline(tiny_rig) if len(tick.ids)]
    truth, ids = Truth.read(tiny_rig / "truth.npz"), [query.id for query in read_queries(tiny_rig / "queries.csv")]
    shifted = [dataclasses.replace(tick, ids=tick.ids + 3 * (max(ids) + 1 - min(ids))) for tick in ticks]
    sent_ns, published_ns = np.array([record[1] for record in records]), np.array([one.t_ns + 9 * MS for one in ticks])
    played = Pass(records, sent_ns, shifted, published_ns)
    from_packet_ns, from_tick_ns = played.latencies_ns(open_recording(tiny_rig / "bag").rig, Config())[:-3].T
    assert (from_tick_ns == 9 * MS).all() and (from_packet_ns > 3 * MS).all() and (from_packet_ns < 6 * MS).all()
    assert played.aj(truth, ids) == score_3d(truth, TrackArrays.from_ticks(ticks))["AJ"]


def test_a_player_waits_for_a_slow_tracker_but_not_for_a_dead_one(tiny_rig):
    records, naps = [record for record in Rehearsal(tiny_rig).records if record.topic == "/event0/events"], []

    def track_a_millisecond(_):
        pace.tick_ns += MS

    pace = Pace(Config(), {"/event0/events": EVENT_PACKET}, track_a_millisecond)
    pace.tick_ns = records[0].record_ns
    leads_ns = [ros_messages.stamp_ns(message) - pace.tick_ns for _, _, message in pace.of(records)]
    assert len(leads_ns) == len(records) and 20 * MS < max(leads_ns) < 100 * MS

    pace = Pace(Config(), {"/event0/events": EVENT_PACKET}, naps.append)
    pace.tick_ns = records[0].record_ns
    assert len(list(pace.of(records))) == len(records) and sum(naps) == pytest.approx(5, abs=0.1)
