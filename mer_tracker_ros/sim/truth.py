"""Queries, and where their points really go."""

import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.messages import Query
from mer_tracker_ros.rig import Rig
from mer_tracker_ros.sim.raycast import SHAPES
from mer_tracker_ros.sim.scene import Scene
from mer_tracker_ros.sim.spec import FIRST_QUERY_S, SceneSpec, to_ns
from mer_tracker_ros.sim.view import View

TRUTH_HZ = 150
FORMAT_VERSION = 1
_LATE_SHARE, _LATE_S = 1 / 6, 0.3
_MAX_SAMPLES = 50_000_000


def make_truth(spec: SceneSpec, scene: Scene, rig: Rig, views: list[View]) -> dict[str, np.ndarray]:
    times_s = FIRST_QUERY_S + np.arange(int(spec.duration_s * TRUTH_HZ + 1e-6) + 1) / TRUTH_HZ
    if (samples := len(times_s) * len(views) * (spec.moving_points + spec.still_points)) > _MAX_SAMPLES:
        raise InputError(f"ticks x cameras x points is {samples:,}; the truth can hold {_MAX_SAMPLES:,}")
    poses = np.array([scene.world_from_local(t_s) for t_s in times_s])
    late, late_tick = int(spec.moving_points * _LATE_SHARE), min(round(_LATE_S * TRUTH_HZ), len(times_s) // 2)
    groups = (0, spec.moving_points - late, True), (late_tick, late, True), (0, spec.still_points, False)
    # People click on frames, where a rig has any.
    clickable = {c: view for c, view in enumerate(views) if rig.cameras[c].has_frames} or dict(enumerate(views))
    rng, picks = spec.rng("queries"), []
    for tick, count, moving in groups:
        camera, body, start = _pick(rng, scene, clickable, times_s[tick], count, moving)
        picks.append((np.full(len(body), tick), camera, body, start))
    query_tick, query_camera, body, start = (np.concatenate(column) for column in zip(*picks, strict=True))
    if not (body >= scene.first_moving).any():
        raise InputError("no camera sees the moving bodies; the cameras must look at a common place")

    at_query = poses[query_tick, body]
    local = np.linalg.solve(at_query[:, :, :3], (start - at_query[:, :, 3])[..., None])
    xyz = np.array([(pose[body, :, :3] @ local)[..., 0] + pose[body, :, 3] for pose in poses])
    uv = np.empty((len(times_s), len(views), len(body), 2), np.float32)
    visible_in = np.empty(uv.shape[:3], bool)
    for tick, c in np.ndindex(uv.shape[:2]):
        uv[tick, c], visible_in[tick, c] = views[c].observe(xyz[tick], float(times_s[tick]))
    return {
        "format_version": np.array(FORMAT_VERSION),
        "t_ns": np.array([to_ns(t_s) for t_s in times_s]),
        "ids": np.arange(len(body)),
        "xyz": xyz.astype(np.float32),
        "visible": visible_in.any(1),
        "moving": body >= scene.first_moving,
        "query_tick": query_tick,
        "query_camera": query_camera,
        "cameras": np.array(rig.names),
        "uv": uv,
        "visible_in": visible_in,
        "body": body,
        "body_shape": np.array(SHAPES)[scene.shapes],
        "body_centre": poses[..., 3],
        "body_matrix": poses[..., :3],
    }


def make_queries(truth: dict[str, np.ndarray], *, in_pixels: bool) -> list[Query]:
    queries = []
    for n, (tick, c) in enumerate(zip(truth["query_tick"], truth["query_camera"], strict=True)):
        position = truth["uv"][tick, c, n] if in_pixels else truth["xyz"][tick, n]
        camera = str(truth["cameras"][c]) if in_pixels else None
        queries.append(Query(int(truth["ids"][n]), int(truth["t_ns"][tick]), tuple(position.tolist()), camera))
    return queries


def _pick(
    rng: np.random.Generator, scene: Scene, views: dict[int, View], t_s: float, count: int, moving: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Camera, body and position of random pixels of moving bodies, or of the room around the middle of the image."""
    candidates = []
    for c, view in views.items():
        body_at = view.surfaces(t_s)[1]
        v, u = np.nonzero(body_at >= scene.first_moving if moving else body_at == 0)
        height, width = body_at.shape
        central = moving | ((np.abs(u / width - 0.5) < 0.35) & (np.abs(v / height - 0.6) < 0.35))
        candidates.append(np.column_stack([np.full(len(u), c), body_at[v, u], u, v])[central])
    pixels = np.concatenate(candidates)
    pixels = rng.choice(pixels, count, replace=count > len(pixels)) if len(pixels) else pixels
    uv = pixels[:, 2:] + rng.uniform(-0.4, 0.4, (len(pixels), 2))
    xyz = np.empty((len(pixels), 3))
    for c, view in views.items():
        xyz[pixels[:, 0] == c] = view.surface_points(uv[pixels[:, 0] == c], t_s)
    return pixels[:, 0], pixels[:, 1], xyz
