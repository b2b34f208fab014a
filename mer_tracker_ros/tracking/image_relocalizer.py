"""The image relocalizer: each part's pose, from frames against its stored pictures."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.sync.measurements import PYRAMID_LEVELS, FrameStep, FrameView
from mer_tracker_ros.tracking.keyframes import Album, Keyframe
from mer_tracker_ros.tracking.matcher import new_scratch
from mer_tracker_ros.tracking.motion import (
    AT_REST,
    MEASURED,
    PART_DOF,
    Evidence,
    Motion,
    no_evidence,
    nudge,
    pose_offset,
)
from mer_tracker_ros.tracking.scene import Outlook, Scene, parts_from_camera, visible_surfels
from mer_tracker_ros.tracking.solver import INLIER_CHI2, Fit, fit_motion
from mer_tracker_ros.tracking.surface import MAX_SURFELS
from mer_tracker_ros.tracking.surface_fit import SurfaceCorrection
from mer_tracker_ros.tracking.surfel_matching import Matches, MatchSettings, Shot, match_surfels, new_matches
from mer_tracker_ros.tune import T

_SAMPLES = T("f_n", 56)
_MARGIN = T("f_margin", 0.05)
_MIN_INLIERS = T("f_mininl", 6)
_MAX_RADIUS_PX = T("f_radius", 100.0)  # a part that looks larger is matched at a lower resolution


class Findings(NamedTuple):
    evidence: Evidence
    agreement: np.ndarray  # [P], the share of patches that agree; NaN where none could be tried
    corrections: dict[int, SurfaceCorrection]


@dataclass(slots=True)
class _Pairing:
    view: FrameView
    level: int
    keyframe: Keyframe
    surfels: np.ndarray
    is_anchor: bool


@dataclass(slots=True)
class _Attempt:
    around: np.ndarray  # the state at which the matches were made
    mean: np.ndarray
    matches: Matches
    fit: Fit
    share: float  # of the patches tried, how many agree


class ImageRelocalizer:
    def __init__(self) -> None:
        self._albums: dict[int, Album] = {}
        self._scratch = new_scratch()

    def measure(self, step: FrameStep, outlook: Outlook) -> Findings:
        scene, prior, still, rest_poses = outlook
        agreement = np.full(len(still), np.nan)
        evidence, corrections = no_evidence(step.t_ns, False, len(still), PART_DOF), {}
        evidence.kind[still], evidence.around[still] = AT_REST, rest_poses[still]
        placements = [parts_from_camera(view.viewpoint, prior.mean) for view in step.views]
        for part in np.flatnonzero(~still).tolist():
            pairings = self._pair(step, scene, placements, part, prior.mean[part])
            if not pairings:
                continue
            distance_m = np.linalg.norm(placements[0][part, 4])
            pixel_m = distance_m / step.views[0].viewpoint.lens[0] * 2 ** pairings[0].level
            found = self._locate(
                scene, part, pairings, prior.mean[part], prior.cov[part, :PART_DOF, :PART_DOF], pixel_m
            )
            agreement[part] = found.share if found else 0
            if found is None or found.fit.inliers < _MIN_INLIERS or found.share < T("f_accept", 0.2):
                continue
            evidence.kind[part], evidence.around[part] = MEASURED, found.around[:PART_DOF]
            # Errors of calibration and of the stored pictures move all patches alike, so they do not average out.
            shared = np.repeat([pixel_m**2, (pixel_m / scene.radius_m[part]) ** 2], [3, 9]) * T("f_shared", 0.0) ** 2
            weakening = np.linalg.inv(np.eye(PART_DOF) + found.fit.information * shared)
            evidence.information[part], evidence.pull[part] = (
                weakening @ found.fit.information,
                weakening @ found.fit.pull,
            )
            if found.share > T("f_refine", 0.45):
                good = found.fit.chi2 < INLIER_CHI2
                rows = found.matches.rows[good]
                residual = rows[..., PART_DOF] - rows[..., :PART_DOF] @ found.fit.change
                gradient = found.matches.depth_gradient[good]
                # The rows' noise includes the surfel's own uncertainty, which a measurement of it must not.
                depth = np.column_stack([(gradient**2).sum(axis=1), (gradient * residual).sum(axis=1)])
                surfel = found.matches.surfel[good]
                depth /= np.maximum(1 - scene.sigma_m[scene.first_surfel[part] + surfel] ** 2 * depth[:, 0], 0.05)[
                    :, None
                ]
                corrections[part] = SurfaceCorrection(surfel, depth, found.matches.tilt[good])
        return Findings(evidence, agreement, corrections)

    def adopt(self, step: FrameStep, scene: Scene, motion: Motion, first_part: int) -> None:
        """Keep an earlier frame as the first picture of the parts from `first_part` on."""
        self.remember(step, scene, motion, np.zeros(len(motion.mean), np.int64), first_part)

    def remember(self, step: FrameStep, scene: Scene, motion: Motion, kind: np.ndarray, first_part: int = 0) -> None:
        """Keep the frames in which the parts were found, and each part's first."""
        ids = scene.part_ids.tolist()
        self._albums = {part_id: self._albums.get(part_id) or Album() for part_id in ids}
        for view in step.views:
            placement = parts_from_camera(view.viewpoint, motion.mean)
            for part, (album, how) in enumerate(zip(self._albums.values(), kind.tolist(), strict=True)):
                latest = album.latest.get(view.camera)
                age_s = (view.t_ns - latest.t_ns) * 1e-9 if latest else math.inf
                if part < first_part or (how != MEASURED and age_s < (0.5 if how == AT_REST else T("stale", 0.09))):
                    continue
                mean = motion.mean[part].copy()
                seen = np.zeros(MAX_SURFELS, np.bool_)
                seen[visible_surfels(scene, placement, part, view.viewpoint, mean, _MARGIN, MAX_SURFELS)] = True
                direction = placement[part, 3] / math.hypot(*placement[part, 3])
                keyframe = Keyframe(
                    view.t_ns, view.pyramid, 0, 0, view.viewpoint, mean, view.exposure_s, seen, direction
                )
                album.latest[view.camera] = keyframe
                if (how or not latest) and seen.sum() >= _MIN_INLIERS and album.wants(direction):
                    album.store(keyframe)

    def _pair(
        self, step: FrameStep, scene: Scene, placements: list[np.ndarray], part: int, mean: np.ndarray
    ) -> list[_Pairing]:
        album, pairings = self._albums.get(int(scene.part_ids[part])), []
        if album is None:
            return []
        for view, placement in zip(step.views, placements, strict=True):
            surfels = visible_surfels(scene, placement, part, view.viewpoint, mean, _MARGIN, MAX_SURFELS)
            if not len(surfels):
                continue
            distance_m = math.hypot(*placement[part, 3])
            radius_px = scene.radius_m[part] * view.viewpoint.lens[0] / distance_m
            level = min(max(math.ceil(math.log2(radius_px / _MAX_RADIUS_PX)), 0), PYRAMID_LEVELS - 3)
            latest, anchor = album.latest.get(view.camera), album.anchor(placement[part, 3] / distance_m)
            for keyframe in (anchor, None if latest is anchor else latest):
                if keyframe and len(shared := surfels[keyframe.seen[surfels]][:_SAMPLES]):
                    pairings.append(_Pairing(view, level, keyframe, shared, keyframe is anchor))
        return pairings

    def _locate(
        self, scene: Scene, part: int, pairings: list[_Pairing], mean: np.ndarray, cov: np.ndarray, pixel_m: float
    ) -> _Attempt | None:
        """Search near the prediction; if too few patches agree, look wider at lower resolutions."""
        cov = cov + np.diag([(T("f_slack", 3.0) * pixel_m) ** 2] * 3 + [T("f_slackr", 0.05) ** 2] * 3 + [1e-6] * 6)
        best = self._attempt(scene, part, pairings, mean, mean, cov, 0, T("f_search", 6))
        for coarser in (1, 2):
            if best and best.share > T("f_good", 0.5):
                break
            wide = cov.copy()
            wide[:6, :6] *= 4**coarser
            rough = self._attempt(scene, part, pairings, mean, mean, wide, coarser, T("f_wide", 10))
            if rough and rough.fit.inliers >= _MIN_INLIERS:
                fine = self._attempt(scene, part, pairings, rough.mean, mean, wide, 0, T("f_search", 6))
                if (
                    fine
                    and fine.fit.inliers >= T("f_wideinl", 10)
                    and (not best or fine.share > best.share * T("f_better", 1.1))
                ):
                    best = fine
        if best and T("f_again", 0):
            best = self._attempt(scene, part, pairings, best.mean, mean, cov, 0, 3) or best
        return best

    def _attempt(
        self,
        scene: Scene,
        part: int,
        pairings: list[_Pairing],
        around: np.ndarray,
        prior_mean: np.ndarray,
        prior_cov: np.ndarray,
        coarser: int,
        search_px: int,
    ) -> _Attempt | None:
        matches, count, tried = new_matches(_SAMPLES * len(pairings)), 0, 0
        for pairing in pairings:
            view, level = pairing.view, pairing.level + coarser
            surfels = pairing.surfels[: _SAMPLES >> coarser]
            floor_px = T("f_floor", 0.4) if pairing.is_anchor else T("f_floorp", 0.6)
            settings = MatchSettings(search_px, T("f_score", 0.6), T("f_contrast", 2.0), floor_px, not coarser)
            shot = Shot(view.pyramid[level], 0.0, 0.0, 0.5**level, view.viewpoint, around, 0.0, view.exposure_s)
            key = pairing.keyframe.shot(level)
            count = match_surfels(scene, part, surfels, key, shot, settings, 1.0, self._scratch, matches, count)
            tried += len(surfels)
        if count < _MIN_INLIERS:
            return None
        matches = Matches(*(column[:count] for column in matches))
        fit = fit_motion(matches.rows, prior_cov, pose_offset(prior_mean, around), T("f_indep", 30.0))
        mean = around.copy()
        nudge(mean, fit.change)
        return _Attempt(around, mean, matches, fit, fit.inliers / (tried + 4))
