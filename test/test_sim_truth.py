"""The simulator's truth against its own images, by means that share no code with it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from mer_tracker_ros.io.queries import read_queries
from mer_tracker_ros.io.recording import open_recording
from mer_tracker_ros.messages import Depth, EventPacket, Events, Frame, Transform
from mer_tracker_ros.sim.event_sensor import DARK
from mer_tracker_ros.sim.motions import MOTIONS
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import SceneSpec
from mer_tracker_ros.sim.view import View
from mer_tracker_ros.sync.event_stream import EventStream
from mer_tracker_ros.sync.transforms import TransformTree

SHARP = {"exposure_ms": 0.1, "noise": 0, "rate_hz": 10}


def opencv_project(lens, world_from_camera, xyz):
    in_camera = ((xyz - world_from_camera[:3, 3]) @ world_from_camera[:3, :3])[:, None]
    k = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]])
    project = cv2.fisheye.projectPoints if lens.model == "equidistant" else cv2.projectPoints
    return project(in_camera, np.zeros(3), np.zeros(3), k, np.array(lens.distortion))[0][:, 0], in_camera[:, 0, 2]


def sample(image, uv):
    return map_coordinates(image.astype(float), uv.T[::-1], order=1, mode="nearest")


def views_at_ticks(rig, messages, truth, kind):
    """Each image that falls on a tick, with the visible points as OpenCV projects them through TF."""
    messages, tree = list(messages), TransformTree()
    for edge in messages:
        if isinstance(edge, Transform):
            tree.add(edge)
    for image in messages:
        if isinstance(image, kind) and (ticks := np.flatnonzero(abs(truth["t_ns"] - image.t_ns) < 1000)).size:
            camera, c = rig.cameras[rig.index(image.camera)], list(truth["cameras"]).index(image.camera)
            pose = tree.lookup(rig.frame, camera.frame_id, image.t_ns)
            uv, z = opencv_project(camera.lens, pose, truth["xyz"][ticks[0]].astype(float))
            seen = truth["visible_in"][ticks[0], c]
            np.testing.assert_allclose(uv[seen], truth["uv"][ticks[0], c][seen], atol=0.02)
            yield image, uv, z, seen


def brightness_scatter(views, points, shift_px):
    """How much a point's log brightness differs from one view or time to another."""
    logs = np.array([np.where(seen, np.log(sample(f.image, uv + shift_px)), np.nan) for f, uv, _, seen in views])
    logs = logs[:, points & (np.isfinite(logs).sum(0) > 2)]
    return np.nanmedian(np.abs(logs - np.nanmedian(logs, axis=0)))


@pytest.mark.parametrize(
    "changes",
    [{"kind": kind} for kind in MOTIONS] + [{"fisheye": True}, {"moving_rig": True}],
    ids=lambda changes: "-".join(map(str, *changes.items())),
)
def test_projected_points_land_on_their_texture(changes):
    spec = SceneSpec(duration_s=0.4, rgb_cameras=3, event_cameras=0, frames=SHARP, **changes)
    simulation = Simulation(spec)
    views = list(views_at_ticks(simulation.rig, simulation.messages(), simulation.truth, Frame))
    assert len(views) == 15
    for points in (simulation.truth["moving"], ~simulation.truth["moving"]):
        on_target = brightness_scatter(views, points, 0)
        assert on_target < 0.1  # shading changes as a surface turns
        for shift_px in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            assert on_target < brightness_scatter(views, points, np.array(shift_px))


def test_depth_in_the_bag_agrees_with_positions_and_visibility(tiny_scene):
    folder = tiny_scene(event_cameras=0, occluders=6, scale=2, frames={"depth": True, "depth_noise": 0, "rate_hz": 10})
    recording, truth = open_recording(folder / "bag"), np.load(folder / "truth.npz")
    gaps_seen, gaps_hidden = [], []
    for depth, uv, z, seen in views_at_ticks(recording.rig, recording.messages(), truth, Depth):
        gap = z - sample(depth.depth_m, uv)
        usable = np.isfinite(gap) & (uv > 0).all(1) & (uv < (239, 179)).all(1) & (z > 0)
        gaps_seen += list(gap[usable & seen])
        gaps_hidden += list(gap[usable & ~seen])
    assert min(len(gaps_seen), len(gaps_hidden)) > 200
    assert np.percentile(np.abs(gaps_seen), 90) < 0.003
    assert np.mean(np.array(gaps_hidden) > 0.003) > 0.99


def test_drawing_only_what_moves_gives_the_same_image():
    simulation = Simulation(SceneSpec(width=240, height=180, occluders=12))
    scene, stage = simulation.scene, simulation.stage
    swaying_by_nothing = replace(stage, sway=np.zeros((2, 6)))
    for camera in stage.rig.cameras:
        quick, whole = (View(scene, one, camera).image([0.3, 0.31]) for one in (stage, swaying_by_nothing))
        assert np.mean(np.abs(quick - whole) > 0.01) < 0.003  # but for a post's edge in front of a body


@pytest.mark.parametrize("moving_rig", [False, True])
def test_summed_events_reproduce_the_change_in_log_brightness(moving_rig):
    ideal = {"threshold": 0.1, "mismatch": 0, "refractory_us": 0, "noise_hz": 0, "bandwidth_hz": 1e6}
    one_davis = {"rgb_cameras": 0, "event_cameras": 0, "davis_cameras": 1, "width": 240, "height": 180}
    spec = SceneSpec(duration_s=0.25, moving_rig=moving_rig, events=ideal, frames=SHARP, **one_davis)
    messages = list(Simulation(spec).messages(decoded=True))
    first, *_, last = (message for message in messages if isinstance(message, Frame))
    summed = np.zeros((180, 240))
    for events in messages:
        if isinstance(events, Events):
            between = (events.t_ns >= first.t_ns) & (events.t_ns < last.t_ns)
            np.add.at(summed, (events.y[between], events.x[between]), 0.2 * events.polarity[between] - 0.1)
    before, after = (np.log((frame.image / 255) ** 2.2 / 1.15 + DARK) for frame in (first, last))
    changed = (np.abs(after - before) > 0.3) & (np.maximum(first.image, last.image) < 255)
    assert changed.sum() > 1000
    assert np.polyfit((after - before)[changed], summed[changed], 1)[0] == pytest.approx(1, abs=0.07)
    # A pixel may start up to half a threshold from its reference, and end up to a whole one away.
    assert np.percentile(np.abs(summed - (after - before))[changed], 99.9) < 0.17


@pytest.mark.parametrize("fixture", ["tiny_rig", "tiny_davis"])
def test_a_bag_reads_back_as_the_scene_in_memory(fixture, request):
    folder = request.getfixturevalue(fixture)
    recording, truth = open_recording(folder / "bag"), np.load(folder / "truth.npz")
    cameras = {"rgb_cameras": 0, "event_cameras": 0, "davis_cameras": 1} if fixture == "tiny_davis" else {}
    spec = SceneSpec(seed=3, duration_s=0.3, width=240, height=180, moving_points=96, still_points=24, **cameras)
    simulation = Simulation(spec)
    assert read_queries(folder / "queries.csv") == simulation.queries
    assert truth["visible_in"][truth["query_tick"], truth["query_camera"], truth["ids"]].all()
    for camera in simulation.rig.cameras:
        found = recording.rig.cameras[recording.rig.index(camera.name)]
        assert (found.lens, found.has_frames, found.has_events) == (camera.lens, camera.has_frames, camera.has_events)
        np.testing.assert_allclose(found.world_from_camera, camera.world_from_camera, atol=1e-9)

    camera = simulation.rig.cameras[-1]
    stream = EventStream(camera)
    read = [stream.push(m) for m in recording.messages() if isinstance(m, EventPacket) and m.camera == camera.name]
    made = [m for m in simulation.messages(decoded=True) if isinstance(m, Events) and m.camera == camera.name]
    read, made = (
        [np.concatenate([getattr(e, f) for e in es]) for f in ("t_ns", "x", "y", "polarity")] for es in (read, made)
    )
    assert len(made[0]) > 20_000
    np.testing.assert_array_equal(read[1:], made[1:])
    assert np.percentile(np.abs(read[0] - made[0]), 99) < 500_000
