"""A ChArUco board waved before frame and event cameras, with the simulator's sensors and drivers."""

import heapq
from dataclasses import replace

import cv2
import numpy as np

from mer_tracker_ros import Camera, Frame, Lens, Rig
from mer_tracker_ros.calibration.board import Board
from mer_tracker_ros.sim.bag import write_bag
from mer_tracker_ros.sim.event_driver import EventDriver
from mer_tracker_ros.sim.event_sensor import EventSensor
from mer_tracker_ros.sim.frame_sensor import develop
from mer_tracker_ros.sim.spec import START_NS, EventSpec, FrameSpec, to_ns

BOARD = Board(6, 5, 0.07)
SQUARE_PX = 96
TEXTURE = cv2.GaussianBlur(0.06 + 0.74 * BOARD.picture(SQUARE_PX).astype(np.float32) / 255, (0, 0), 1.3)


def cameras_in_an_arc(names, width, height, random):
    for number, name in enumerate(names):
        turn = cv2.Rodrigues(np.array([random.uniform(-0.2, 0.2), 0.7 * (number / (len(names) - 1) - 0.5), 0]))[0]
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = turn, -0.8 * turn[:, 2]
        focal, centre = width * random.uniform(0.8, 0.9), random.uniform(0.48, 0.52, 2) * [width, height]
        lens = Lens(focal, focal * 1.001, *centre, distortion=(random.uniform(-0.2, -0.05), 0.04, 5e-4, -5e-4, 0))
        yield Camera(name, width, height, lens, pose, name, name.startswith("rgb"), name.startswith("event"))


def renderer(camera, phases):
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    rays = camera.lens.rays(pixels)
    flat, per_px = (rays[..., :2] / rays[..., 2:]).astype(np.float32), BOARD.square_m / SQUARE_PX
    middle = (np.array(TEXTURE.shape[::-1]) - 1) / 2
    board_from_texture = np.array(
        [[per_px, 0, -per_px * middle[0]], [0, per_px, -per_px * middle[1]], [0, 0, 0], [0, 0, 1]]
    )

    def radiance(t_s):
        wave = np.sin(2 * np.pi * np.array([0.41, 0.53, 0.29, 0.62, 0.77, 0.35]) * t_s + phases)
        world_from_board = np.eye(4)
        world_from_board[:3, :3] = cv2.Rodrigues(wave[:3] * [0.55, 0.55, 0.5])[0]
        world_from_board[:3, 3] = wave[3:] * [0.2, 0.13, 0.14]
        homography = (np.linalg.solve(camera.world_from_camera, world_from_board) @ board_from_texture)[:3]
        at = cv2.perspectiveTransform(flat, np.linalg.inv(homography))
        return cv2.remap(TEXTURE, at, None, cv2.INTER_LINEAR, borderValue=0.25)

    return radiance


def write_waved_board(path, late_ms, duration_s, width, height, seed=0, render_hz=500):
    """A bag without calibration, of the cameras that `late_ms` names. Returns the true cameras."""
    random = np.random.default_rng(seed)
    cameras, phases = list(cameras_in_an_arc(late_ms, width, height, random)), random.uniform(0, 2 * np.pi, 6)

    def frames(camera, radiance, late_s):
        for t_s in np.arange(random.uniform(0, 1 / 30), duration_s, 1 / 30).tolist():
            exposed = (radiance(t_s - late_s - 0.001) + radiance(t_s - late_s + 0.001)) / 2
            yield Frame(camera.name, to_ns(t_s), develop(exposed, FrameSpec(), 1, random), to_ns(t_s + 0.006))

    def packets(camera, radiance, late_s):
        sensor = EventSensor(camera.name, EventSpec(), 1, random, (height, width))
        events = (sensor.see(to_ns(t), radiance(t - late_s)) for t in np.arange(0, duration_s, 1 / render_hz).tolist())
        return EventDriver(camera, EventSpec(), random, START_NS).packets(events)

    streams = [(frames if c.has_frames else packets)(c, renderer(c, phases), late_ms[c.name] / 1000) for c in cameras]
    unknown = Rig(tuple(replace(camera, lens=None) for camera in cameras))
    write_bag(path, unknown, heapq.merge(*streams, key=lambda message: message.arrival_ns))
    return cameras
