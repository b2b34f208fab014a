"""When a moving part counts as back at rest."""

from types import SimpleNamespace

import numpy as np
import pytest

from mer_tracker_ros.tracking.fusion import rest
from mer_tracker_ros.tracking.fusion.still_world import CHANGED, SAME, UNKNOWN, new_looks


@pytest.mark.parametrize(("fresh_vote", "is_still"), [(CHANGED, False), (SAME, True), (UNKNOWN, True)])
def test_old_votes_cannot_stop_a_part_that_the_newest_frame_sees_moved(fresh_vote, is_still, monkeypatch):
    looks = new_looks(10, 4)
    looks.vote[:] = SAME, SAME, SAME, fresh_vote
    parts = SimpleNamespace(resting=np.array([False]), woken_ns=np.array([0]))
    points = SimpleNamespace(part=np.zeros(10, np.int64))
    table = SimpleNamespace(parts=parts, points=points, looks=looks, frames_seen=[0] * 4)
    monkeypatch.setattr(rest, "_look", lambda *_: None)
    assert rest.still_parts(table, [SimpleNamespace(camera=3)], 1, None).tolist() == [is_still]
