"""The event patch tracker: each part's rate of motion, from the newest slice against the one before."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.matrices import block
from mer_tracker_ros.geometry.rigid import Vector, dot, map_transposed, row_of, unit, vector_at
from mer_tracker_ros.jit import kernel, lean
from mer_tracker_ros.sync.measurements import SLICE_WIDTHS, SLICES_PER_S, EventStep, Viewpoint
from mer_tracker_ros.tracking.matching.event_images import choose_width, slice_pair
from mer_tracker_ros.tracking.matching.matcher import MAX_SEARCH_PX, PATCH_RADIUS, new_scratch
from mer_tracker_ros.tracking.matching.solver import ROW, Fit, fit_motion
from mer_tracker_ros.tracking.matching.surfel_matching import Matches, MatchSettings, Shot, match_surfels, new_matches
from mer_tracker_ros.tracking.model.motion import AT_REST, MEASURED, PART_DOF, RIGID_DOF, Evidence, Motion, no_evidence
from mer_tracker_ros.tracking.model.scene import Outlook, Scene
from mer_tracker_ros.tracking.model.views import camera_from_part, camera_from_world, parts_from_camera, pixel_of
from mer_tracker_ros.tracking.model.visibility import visible_surfels
from mer_tracker_ros.tracking.self_calibration.event_lag import SAMPLE_SIZE, view_velocities

_SLICE_S = 1 / SLICES_PER_S
_SAMPLES = 24  # per part and view
_OCCLUDER_MARGIN, _RESTING_MARGIN = 0.05, 0.5  # the edge of a passing object must not wake a resting part
_MIN_TRUST = 0.35
_ENOUGH_ACTIVITY, _MIN_ACTIVITY = 0.35, 0.08
_INDEPENDENT_MATCHES = 20.0
_MIN_INLIERS, _GOOD_SHARE = 5, 0.4
_MOVING_CHI2 = 30.0
_ONE_DIRECTION, _RAY_SLACK_PER_S = 0.9, 3.0  # the second in the distance to the camera


class EventSettings(NamedTuple):
    match: MatchSettings
    min_share: float
    jolt_s: float  # the fit allows for this much of the part's usual noise on top of the filter's


_NEAR = EventSettings(
    MatchSettings(5, min_score=0.45, sure_score=0.55, min_contrast=1.0, floor_px=0.25, measures_tilt=False), 0.25, 0.015
)
# An impact or a sudden start leaves the prediction far behind.
_WIDE = EventSettings(_NEAR.match._replace(search_px=MAX_SEARCH_PX, sure_score=1.0), 0.3, 0.3)


class _Tally(NamedTuple):
    """Per part, over the views so far."""

    unsettled: np.ndarray
    inliers: np.ndarray
    sights: np.ndarray  # [P, 4]: the sum over its matches of the direction from their camera, and a distance
    matched: np.ndarray
    tried: np.ndarray
    quiet_views: np.ndarray
    busy_views: np.ndarray
    widest: np.ndarray


class EventPatchTracker:
    def __init__(self) -> None:
        self._velocities: deque[np.ndarray] = deque(maxlen=SLICES_PER_S)

    def take_velocities(self) -> np.ndarray:
        """For self-calibration: what each view measured on its own since the last call, where that was asked for."""
        samples = np.concatenate([np.zeros((0, SAMPLE_SIZE)), *self._velocities])
        self._velocities.clear()
        return samples

    def measure(self, step: EventStep, outlook: Outlook, with_velocities: bool = False) -> Evidence:
        scene, prior, resting, rest_pose, wanted, effort = outlook
        parts, samples = len(resting), round(_SAMPLES * effort)
        evidence = no_evidence(step.t_ns, True, parts)
        evidence.kind[resting & wanted], evidence.around[:] = AT_REST, rest_pose
        rows, inliers = np.empty((parts, samples * len(step.views), 2, ROW)), np.zeros(parts, np.int64)
        unsettled = wanted.copy()
        for settings in (_NEAR, _WIDE):
            tally = _Tally(unsettled, inliers, np.zeros((parts, 4)), *np.zeros((5, parts), np.int64))
            for view in step.views:
                first = tally.matched.copy()
                slices = view.viewpoint, view.sums, view.intact_slices
                _match_view(scene, prior.mean, resting, *slices, settings, samples, rows, tally)
                if with_velocities:
                    seen_from = view.viewpoint.camera_from_world, view.viewpoint.lens[0]
                    matches = scene.part_ids, prior.mean, rows, first, tally.matched, tally.widest
                    self._velocities.append(view_velocities(step.t_ns, view.camera, *seen_from, *matches))
            # One camera alone may only be seeing something pass in front of a resting part.
            unsettled &= ~resting | scene.is_solid | (tally.busy_views >= min(len(step.views), 2))
            if not _fit_rates(rows, tally, prior, resting, settings, evidence):
                break
        return evidence


@kernel
def _match_view(
    scene: Scene,
    means: np.ndarray,
    resting: np.ndarray,
    viewpoint: Viewpoint,
    sums: tuple[np.ndarray, ...],
    intact_slices: int,
    settings: EventSettings,
    samples: int,
    rows: np.ndarray,
    tally: _Tally,
) -> None:
    placement, scratch, spare = parts_from_camera(viewpoint, means), new_scratch(), new_matches(rows.shape[1])
    others, found = np.empty(len(means), np.int64), np.empty(samples, np.int64)
    for part in range(len(means)):
        if not tally.unsettled[part] or (resting[part] and tally.quiet_views[part]):
            continue
        mean = means[part]
        margin = _RESTING_MARGIN if resting[part] else _OCCLUDER_MARGIN
        most = samples // 2 if resting[part] and not scene.is_solid[part] else samples
        surfels = found[: visible_surfels(scene, placement, part, viewpoint, margin, _MIN_TRUST, others, found[:most])]
        if len(surfels) < 3:
            continue
        now, later = camera_from_part(viewpoint, mean, 0.0), camera_from_part(viewpoint, mean, _SLICE_S)
        pixels, travel_px = np.empty((len(surfels), 2)), 0.0
        low_u, low_v, high_u, high_v = math.inf, math.inf, 0.0, 0.0
        for k in range(len(surfels)):
            point = row_of(scene.xyz, scene.first_surfel[part] + surfels[k])
            u, v = pixels[k, 0], pixels[k, 1] = pixel_of(viewpoint.lens, now, point)
            next_u, next_v = pixel_of(viewpoint.lens, later, point)
            travel_px += math.sqrt((next_u - u) ** 2 + (next_v - v) ** 2) / len(surfels)
            low_u, low_v, high_u, high_v = min(low_u, u), min(low_v, v), max(high_u, u), max(high_v, v)
        if not travel_px < viewpoint.width:
            continue
        index, busy = choose_width(sums, intact_slices, pixels, travel_px, _ENOUGH_ACTIVITY)
        if busy < _MIN_ACTIVITY:
            tally.quiet_views[part] += 1
            continue
        width = SLICE_WIDTHS[index]
        border = PATCH_RADIUS + settings.match.search_px + 2 + int(width * travel_px)
        earlier, newest, left, top = slice_pair(sums, index, (low_u, low_v), (high_u, high_v), border)
        key = Shot(earlier, float(left), float(top), 1.0, viewpoint, mean, (1 - 1.5 * width) * _SLICE_S, 0.0)
        shot = Shot(newest, float(left), float(top), 1.0, viewpoint, mean, (1 - 0.5 * width) * _SLICE_S, 0.0)
        out = Matches(rows[part], spare.surfel, spare.depth_gradient, spare.tilt)
        earlier_matches = tally.matched[part]
        tally.matched[part] = match_surfels(
            scene, part, surfels, key, shot, settings.match, width * _SLICE_S, scratch, out, earlier_matches, None
        )
        sight = map_transposed(camera_from_world(viewpoint, 0.0), row_of(placement[part], 4))
        for axis, share in enumerate(unit(sight)):
            tally.sights[part, axis] += share * (tally.matched[part] - earlier_matches)
        tally.sights[part, 3] = math.sqrt(dot(sight, sight))
        tally.tried[part] += len(surfels)
        tally.busy_views[part] += 1
        tally.widest[part] = max(tally.widest[part], width)


@kernel
def _fit_rates(
    rows: np.ndarray, tally: _Tally, prior: Motion, resting: np.ndarray, settings: EventSettings, evidence: Evidence
) -> int:
    """Returns how many parts show events that are still unexplained."""
    unexplained = 0
    for part in range(len(resting)):
        tried = tally.tried[part]
        if not tally.unsettled[part] or tried < _MIN_INLIERS or (resting[part] and tally.quiet_views[part]):
            tally.unsettled[part] = False
            continue
        if tally.matched[part] >= _MIN_INLIERS:
            prior_cov = block(prior.cov[part], PART_DOF, PART_DOF, PART_DOF, PART_DOF)
            for i in range(RIGID_DOF):
                prior_cov[i, i] += prior.usual_noise[part, i] * settings.jolt_s
            fit = fit_motion(rows[part, : tally.matched[part]], prior_cov, np.zeros(PART_DOF), _INDEPENDENT_MATCHES)
            tally.unsettled[part] = fit.inliers < _GOOD_SHARE * tried
            needed = max(_MIN_INLIERS, settings.min_share * tried, 1.3 * tally.inliers[part])
            if fit.inliers >= needed and not (resting[part] and (tally.unsettled[part] or not _shows_motion(fit))):
                tally.inliers[part] = fit.inliers
                evidence.kind[part] = MEASURED
                sight = row_of(tally.sights, part)
                if dot(sight, sight) > (_ONE_DIRECTION * tally.matched[part]) ** 2:
                    _forget_along(fit, unit(sight), _RAY_SLACK_PER_S * tally.sights[part, 3])
                # Wide slices overlap from step to step, so each step brings only a share of new events.
                for i in range(PART_DOF):
                    evidence.around[part, i] = prior.mean[part, PART_DOF + i]
                    evidence.pull[part, i] = fit.pull[i] / tally.widest[part]
                    for j in range(PART_DOF):
                        evidence.information[part, i, j] = fit.information[i, j] / tally.widest[part]
        unexplained += tally.unsettled[part]
    return unexplained


@kernel
def _forget_along(fit: Fit, ray: Vector, sigma: float) -> None:
    """Seen from one side, speed along the ray shows only as growth. Its errors repeat, and would run away."""
    coupled = np.empty(PART_DOF)
    for i in range(PART_DOF):
        coupled[i] = dot(row_of(fit.information, i), ray)
    scale = 1 / (dot(vector_at(coupled, 0), ray) + 1 / sigma**2)
    pull = dot(vector_at(fit.pull, 0), ray)
    for i in range(PART_DOF):
        fit.pull[i] -= coupled[i] * scale * pull
        for j in range(PART_DOF):
            fit.information[i, j] -= coupled[i] * scale * coupled[j]


@lean
def _shows_motion(fit: Fit) -> bool:
    chi2 = 0.0
    for i in range(PART_DOF):
        chi2 += fit.change[i] * fit.pull[i]
    return chi2 > _MOVING_CHI2
