"""Finding one part in one set of frames."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.sync.measurements import FrameView
from mer_tracker_ros.tracking.blinktrack.surfels import SurfelMatcher
from mer_tracker_ros.tracking.matching.keyframes import Keyframe
from mer_tracker_ros.tracking.matching.matcher import Scratch
from mer_tracker_ros.tracking.matching.solver import INLIER_CHI2, Fit, fit_motion
from mer_tracker_ros.tracking.matching.surfel_matching import Matches, MatchSettings, Shot, match_surfels, new_matches
from mer_tracker_ros.tracking.model.motion import PART_DOF, RIGID_DOF, nudge, pose_offset
from mer_tracker_ros.tracking.model.scene import Scene

MIN_INLIERS = 6
_MIN_SCORE, _MIN_CONTRAST = 0.6, 2.0
_ANCHOR_FLOOR_PX, _LATEST_FLOOR_PX = 0.3, 0.35
_INDEPENDENT_MATCHES = 70.0
# So that a confident prediction cannot overrule the frames: in pixels, and in radians and strain.
_PLACE_SLACK, _SHAPE_SLACK = (np.diag(np.repeat(sigmas, [3, 3, 6]) ** 2) for sigmas in ([3, 0, 0], [0, 0.05, 1e-3]))
_ANCHORED_SHARE = 0.35
_SURE_PX = 8.0
_AS_PREDICTED_PX = 3.0
_LATEST_SAMPLES = 32  # more of these would outvote the old pictures, which do not drift
_CLEARLY_BETTER = 1.1
_GOOD_SHARE = 0.5
_MIN_WIDE_INLIERS = 10  # a wide search finds more by chance


class _Effort(NamedTuple):
    samples: int  # per pairing
    search_px: int
    measures_tilt: bool


_NEAR, _WIDE, _FINAL = _Effort(24, 6, False), _Effort(24, 10, False), _Effort(56, 6, True)


@dataclass(slots=True)
class Pairing:
    """A frame, a stored picture to match it against, and the surfels that both show."""

    view: FrameView
    level: int
    keyframe: Keyframe
    surfels: np.ndarray
    is_anchor: bool


@dataclass(slots=True)
class Sighting:
    around: np.ndarray  # the state at which the matches were made
    mean: np.ndarray
    matches: Matches
    fit: Fit
    tried: np.ndarray  # the surfel of each patch that was looked for
    share: float  # of the patches tried, how many agree
    is_anchored: bool  # an old picture agrees, not only the latest
    spans: list[tuple[int, int, int]]  # per pairing: its first match, the end of its matches, and the patches tried


@dataclass(slots=True)
class PoseSearch:
    scene: Scene
    part: int
    pairings: list[Pairing]
    prior_mean: np.ndarray
    scratch: Scratch
    learned: SurfelMatcher | None = None
    share_of_samples: float = 1.0
    is_sure: bool = True  # of the prediction

    def find(self, prior_cov: np.ndarray, pixel_m: float) -> Sighting | None:
        """Search near the prediction; if too few patches agree, look wider at lower resolutions."""
        self.is_sure = bool(prior_cov[0, 0] < (_SURE_PX * pixel_m) ** 2)
        cov = prior_cov + _SHAPE_SLACK + _PLACE_SLACK * pixel_m**2
        best = self._attempt(self.prior_mean, cov, 0, _FINAL)
        if best and best.share > _GOOD_SHARE and self._shift_m(best.fit.change) < _AS_PREDICTED_PX * pixel_m:
            return best
        starts = [(self.prior_mean, 1), (self.prior_mean, 2)]
        if not self.is_sure:
            # After a long wait the part is as likely to be where it was last seen.
            last_seen = max((pairing.keyframe for pairing in self.pairings), key=lambda keyframe: keyframe.t_ns).mean
            starts.append((np.concatenate([last_seen[:PART_DOF], np.zeros(PART_DOF)]), 2))
        for start, coarser in starts:
            if best and best.share > _GOOD_SHARE:
                break
            wide = cov.copy()
            wide[:RIGID_DOF, :RIGID_DOF] *= 4**coarser
            rough = self._attempt(start, wide, coarser, _WIDE)
            fine = rough and self._attempt(rough.mean, wide, 0, _NEAR)
            if (
                fine
                and fine.fit.inliers >= _MIN_WIDE_INLIERS
                and (not best or fine.share > _CLEARLY_BETTER * best.share)
            ):
                best = fine
        # Matched again from the found pose, the patches are warped and blurred more truly.
        return best and (self._attempt(best.mean, cov, 0, _FINAL) or best)

    def _shift_m(self, change: np.ndarray) -> float:
        numbers = change.tolist()
        return math.hypot(*numbers[:3]) + math.hypot(*numbers[3:]) * self.scene.radius_m[self.part] / 2

    def _attempt(self, around: np.ndarray, prior_cov: np.ndarray, coarser: int, effort: _Effort) -> Sighting | None:
        matches, count, tried = new_matches(effort.samples * len(self.pairings)), 0, []
        ends = [0]
        for pairing in self.pairings:
            is_backup = self.is_sure and not pairing.is_anchor
            view, level = pairing.view, pairing.level + coarser
            samples = min(effort.samples, _LATEST_SAMPLES) if is_backup else effort.samples
            surfels = pairing.surfels[: round(samples * self.share_of_samples)]
            floor_px = _ANCHOR_FLOOR_PX if pairing.is_anchor else _LATEST_FLOOR_PX
            settings = MatchSettings(
                effort.search_px, _MIN_SCORE, _MIN_CONTRAST, floor_px, effort.measures_tilt, self.is_sure
            )
            shot = Shot(view.pyramid[level], 0.0, 0.0, 0.5**level, view.viewpoint, around, view.dt_s, view.exposure_s)
            key = pairing.keyframe.shot(level)
            match = partial(match_surfels, self.scene, self.part, surfels, key, shot)
            if self.learned and effort is _FINAL:
                exchange, settings = np.zeros((len(surfels), 14)), settings._replace(measures_tilt=False)
                match(settings, 1.0, self.scratch, matches, count, exchange)
                self.learned.answer(exchange, pairing.keyframe.pyramid[level:], view.pyramid[level:])
                count = match(settings, 1.0, self.scratch, matches, count, exchange)
            else:
                count = match(settings, 1.0, self.scratch, matches, count, None)
            tried.append(surfels)
            ends.append(count)
        if count < MIN_INLIERS:
            return None
        matches = Matches._make([column[:count] for column in matches])
        fit = fit_motion(matches.rows, prior_cov, pose_offset(self.prior_mean, around), _INDEPENDENT_MATCHES)
        if fit.inliers < MIN_INLIERS:
            return None
        mean = around.copy()
        nudge(mean, fit.change)
        is_anchored = any(
            pairing.is_anchor
            and np.count_nonzero(fit.chi2[first:end] < INLIER_CHI2) > _ANCHORED_SHARE * (len(surfels) + 4)
            for pairing, surfels, first, end in zip(self.pairings, tried, ends, ends[1:], strict=False)
        )
        # A handful of patches can all agree by chance.
        share = fit.inliers / (sum(map(len, tried)) + 4)
        spans = list(zip(ends, ends[1:], map(len, tried), strict=False))
        return Sighting(around, mean, matches, fit, np.concatenate(tried), share, is_anchored, spans)
