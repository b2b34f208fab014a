"""A few made-up messages that take a tracker through all of its kernels."""

import cv2
import numpy as np

from mer_tracker_ros.config import Config
from mer_tracker_ros.geometry.lens import Lens
from mer_tracker_ros.lanes import LANES
from mer_tracker_ros.messages import Depth, EventPacket, Events, Frame, Query
from mer_tracker_ros.rig import Camera, Rig
from mer_tracker_ros.sync.event_stream import EventStream
from mer_tracker_ros.sync.measurements import FrameView, Viewpoint, pyramid_of
from mer_tracker_ros.sync.vitals import Vitals
from mer_tracker_ros.tracker import Tracker
from mer_tracker_ros.tracking.finding.carving import carve
from mer_tracker_ros.tracking.finding.ground import plane_scores
from mer_tracker_ros.tracking.finding.silhouettes import Silhouette
from mer_tracker_ros.tracking.finding.stereo import Eye
from mer_tracker_ros.tracking.matching.hinges import slabs_of
from mer_tracker_ros.tracking.matching.keyframes import Albums, pictures_of, remember
from mer_tracker_ros.tracking.matching.pose_search import last_seen, pair
from mer_tracker_ros.tracking.matching.turn_search import compare_greys
from mer_tracker_ros.tracking.mer.depth import DepthImage, reprojected
from mer_tracker_ros.tracking.model.motion import PART_DOF
from mer_tracker_ros.tracking.model.scene import build_scene
from mer_tracker_ros.tracking.model.surface import hull_surface
from mer_tracker_ros.tracking.self_calibration.event_lag import EventLag, view_velocities

_SIDE_PX, _FOCAL_PX, _DISPARITY_PX = 128, 400, 16


def warm_up(rig: Rig, config: Config) -> None:
    """Cameras with the streams of this rig watch a board, one metre away, that starts to slide."""
    has_events, has_depth = any(one.has_events for one in rig.cameras), any(one.has_depth for one in rig.cameras)
    has_frames = any(one.has_frames for one in rig.cameras)
    lens, cameras = Lens(_FOCAL_PX, _FOCAL_PX, _SIDE_PX / 2, _SIDE_PX / 2), []
    for index in range(3 if rig.dimensions == 3 else 1):
        pose = np.eye(4)
        pose[0, 3] = index * _DISPARITY_PX / _FOCAL_PX
        cameras.append(Camera(str(index), _SIDE_PX, _SIDE_PX, lens, pose, "", has_frames, has_events, has_depth))
    query = Query(0, 0, (0.0, 0.0, 1.0)) if rig.dimensions == 3 else Query(0, 0, (lens.cx, lens.cy), "0")
    learned = config.model_dump(include={"matcher", "weights"})
    if config.learns_fusion and rig.dimensions == 3:
        learned |= {"fusion": "mer", "fusion_weights": config.fusion_weights}
    tracker = Tracker(Rig(tuple(cameras)), Config(**learned), [query])
    wall = cv2.blur(np.random.default_rng(0).integers(0, 256, (_SIDE_PX, _SIDE_PX), np.uint8), (3, 3))
    wall[: _SIDE_PX // 4] = wall[-_SIDE_PX // 4 :] = wall[:, : _SIDE_PX // 3] = wall[:, -_SIDE_PX // 4 :] = 128
    for step in range(26):
        t_ns = step * 3_400_000
        for index, camera in enumerate(cameras):
            image = np.roll(wall, max(step - 8, 0) - index * _DISPARITY_PX, axis=1)
            if has_events:
                y, x = np.nonzero(image > (128 if step > 8 else 190))
                tracker.push(Events(camera.name, np.full(len(x), t_ns), x, y, np.ones_like(x)))
            if has_frames and step % 4 == 0:
                tracker.push(Frame(camera.name, t_ns, image))
            if has_depth and step % 4 == 0 and step > 12:
                tracker.push(Depth(camera.name, t_ns, np.ones(image.shape, np.float32)))
        if has_frames and (step == 6 or (has_depth and step == 21)):
            tracker.add_queries([Query(1 + step, t_ns, (70.0, 70.0 if step < 8 else 8.0), "0")])
    tracker.finish()
    if rig.dimensions == 3:
        _carve_a_ball(lens)
        _lose_a_part(lens, wall)
        eye = Eye(wall, 1.0, lens.packed, np.eye(4))
        plane_scores(eye, eye, np.ones((1, 3)), np.ones(3), np.ones(1))
    if has_depth and "fusion" in learned:
        viewpoint = Viewpoint(lens.packed, np.eye(4), np.zeros((4, 4)), _SIDE_PX, _SIDE_PX)
        reprojected([DepthImage(0, viewpoint, np.ones(wall.shape, np.float32), 1)], viewpoint)
    if has_events and has_frames and rig.dimensions == 3:
        _time_events()
    if has_events:
        Vitals(cameras[0]).hot_pixels()
        packet = np.array([0x8000, 0x6000, 0x0001, 0x2001], np.uint16).tobytes()  # one event
        EventStream(cameras[0]).push(EventPacket("0", 0, "evt3", np.frombuffer(packet, np.uint8), 0))


def _time_events() -> None:
    lag, none = EventLag(1), np.zeros(0, np.int64)
    samples = view_velocities(0, 0, np.eye(4), 1.0, none, np.zeros((0, 1)), np.zeros((0, 1, 2, 1)), none, none, none)
    for frame in range(3):
        lag.add(samples, frame * 40_000_000, {0: np.zeros(3)})


def _lose_a_part(lens: Lens, image: np.ndarray) -> None:
    viewpoint = Viewpoint(lens.packed, np.eye(4), np.zeros((4, 4)), _SIDE_PX, _SIDE_PX)
    corners = np.random.default_rng(0).normal(0, 0.02, (20, 3))
    scene, means = build_scene([0], [hull_surface(corners, np.zeros(20), 1 / _FOCAL_PX)]), np.eye(1, 2 * PART_DOF, 2)
    albums, pictures = Albums(), pictures_of([FrameView(0, 0, viewpoint, pyramid_of(image), 1.0)])
    albums.keep([0])
    remember(
        albums.shelf, pictures, scene, means, 0, np.zeros(1, np.int64), np.ones(1, np.bool_), np.zeros(1, np.bool_)
    )
    last_seen(pair(albums.shelf, 0, pictures, scene, means, 0, True)[0])
    albums.write(0, *albums.read(0))
    compare_greys(np.zeros((7, LANES), np.float32), 1.0, means, viewpoint, image, 1.0, np.zeros((1, 6)))
    slabs_of(corners, np.arange(1), np.eye(3), 1.0)


def _carve_a_ball(lens: Lens) -> None:
    mask, silhouettes = np.zeros((_SIDE_PX, _SIDE_PX), np.uint8), []
    cv2.circle(mask, (_SIDE_PX // 2, _SIDE_PX // 2), 20, (1,), cv2.FILLED)
    for angle in (0.0, 1.0, 2.0):
        pose = np.eye(4)
        pose[:3, :3], pose[2, 3] = cv2.Rodrigues(np.array([0, angle, 0]))[0], 1
        silhouettes.append(Silhouette(mask, 1.0, Viewpoint(lens.packed, pose, 0 * pose, _SIDE_PX, _SIDE_PX)))
    carve(silhouettes)
