"""Finding one part in one set of frames."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba.typed import List

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.sync.measurements import PYRAMID_LEVELS
from mer_tracker_ros.tracking.blinktrack.surfels import SurfelMatcher
from mer_tracker_ros.tracking.matching.keyframes import Album, Keyframe, Picture, anchor_of, latest_of
from mer_tracker_ros.tracking.matching.matcher import new_scratch
from mer_tracker_ros.tracking.matching.solver import INLIER_CHI2, Fit, fit_motion
from mer_tracker_ros.tracking.matching.surfel_matching import Matches, MatchSettings, Shot, match_surfels, new_matches
from mer_tracker_ros.tracking.model.motion import PART_DOF, RIGID_DOF, nudge, pose_offset
from mer_tracker_ros.tracking.model.scene import Scene
from mer_tracker_ros.tracking.model.surface import MIN_TRUST
from mer_tracker_ros.tracking.model.views import parts_from_camera
from mer_tracker_ros.tracking.model.visibility import sight_of

MIN_INLIERS = 6
_MAX_RADIUS_PX = 100.0  # a part that looks larger is matched at a lower resolution
_MIN_SCORE, _MIN_CONTRAST = 0.6, 2.0
_ANCHOR_FLOOR_PX, _LATEST_FLOOR_PX = 0.3, 0.35
_INDEPENDENT_MATCHES = 70.0
# So that a confident prediction cannot overrule the frames: in pixels, and in radians and strain.
_PLACE_SLACK_PX, _SHAPE_SLACK = 3.0, np.repeat([0, 0.05, 1e-3], [3, 3, 6])
_LATEST_SAY = 2.5  # in the share that agrees, a patch of the latest picture stands for up to this many
_ANCHORED_SHARE = 0.35
_SURE_PX = 8.0
_AS_PREDICTED_PX = 3.0
_CLEARLY_BETTER = 1.1
_FAIR_SHARE, _GOOD_SHARE = 0.35, 0.5  # the first is enough where an old picture confirms the prediction
_MIN_WIDE_INLIERS = 10  # a wide search finds more by chance


class _Effort(NamedTuple):
    samples: int  # per pairing
    latest_samples: int  # while the prediction is sure; more would outvote the old pictures, which do not drift
    search_px: int
    sure_score: float
    measures_tilt: bool


_NEAR, _WIDE, _FINAL = _Effort(24, 24, 6, 1.0, False), _Effort(24, 24, 10, 1.0, False), _Effort(56, 16, 6, 0.7, True)


class Pairing(NamedTuple):
    """A frame, a stored picture to match it against, and the surfels that both show."""

    picture: Picture
    level: int
    keyframe: Keyframe
    surfels: np.ndarray
    is_anchor: bool


class Sighting(NamedTuple):
    share: float  # of the patches tried, how many agree; 0 if too few do
    is_anchored: bool  # an old picture agrees, not only the latest
    shift_m: float  # how far the fit moved the part's surface
    around: np.ndarray  # the state at which the matches were made
    mean: np.ndarray
    matches: Matches
    fit: Fit
    tried: np.ndarray  # the surfel of each patch that was looked for
    spans: np.ndarray  # per pairing: its first match, the end of its matches, the patches tried, and those that agree


@kernel
def pair(
    shelf: list[Album],
    slot: int,
    pictures: list[Picture],
    scene: Scene,
    means: np.ndarray,
    part: int,
    uses_latest: bool,
) -> tuple[list[Pairing], int, float]:
    """The pairings for a part whose album is in this slot, the first one's level or -1, and what a pixel covers."""
    album, pairings, pixel_m = shelf[slot], List(), 0.0  # type: ignore[no-untyped-call]
    for picture in pictures:
        sight = sight_of(scene, parts_from_camera(picture.viewpoint, means), part, picture.viewpoint, MIN_TRUST)
        pixel_m = pixel_m or sight.distance_m / picture.viewpoint.lens[0]
        level = 0
        while level < PYRAMID_LEVELS - 3 and sight.radius_px > _MAX_RADIUS_PX * (1 << level):
            level += 1
        anchor, latest = anchor_of(album, sight.direction), latest_of(album, picture.camera) if uses_latest else -1
        if anchor >= 0 and latest >= 0:
            old, new = album.anchors[anchor].picture, album.latest[latest].picture
            latest = -1 if (old.camera, old.t_ns) == (new.camera, new.t_ns) else latest
        for keyframes, choice, is_anchor in ((album.anchors, anchor, True), (album.latest, latest, False)):
            if choice >= 0:
                keyframe, shared, count = keyframes[choice], sight.surfels.copy(), 0
                for surfel in sight.surfels:
                    shared[count], count = surfel, count + keyframe.seen[surfel]
                if count:
                    pairings.append(Pairing(picture, level, keyframe, shared[:count], is_anchor))
    return pairings, pairings[0].level if len(pairings) else -1, pixel_m


@dataclass(slots=True)
class PoseSearch:
    scene: Scene
    part: int
    pairings: list[Pairing]
    prior_mean: np.ndarray
    prior_cov: np.ndarray  # its first twelve rows and columns are of the pose
    pixel_m: float
    learned: SurfelMatcher | None = None
    share_of_samples: float = 1.0

    def find(self) -> Sighting | None:
        """Search near the prediction; if too few patches agree, look wider at lower resolutions."""
        best = self._attempt(self.prior_mean, 0, 0, _FINAL)
        as_predicted = best if best and best.shift_m < _AS_PREDICTED_PX * self.pixel_m else None
        if as_predicted and as_predicted.share > (_FAIR_SHARE if as_predicted.is_anchored else _GOOD_SHARE):
            return as_predicted
        starts = [(self.prior_mean, 1), (self.prior_mean, 2)]
        if not self._is_sure():  # after a long wait the part is as likely to be where it was last seen
            starts.append((last_seen(self.pairings), 2))
        for start, coarser in starts:
            if best and best.share > _GOOD_SHARE:
                break
            rough = self._attempt(start, coarser, coarser, _WIDE)
            fine = rough and self._attempt(rough.mean, coarser, 0, _NEAR)
            if (
                fine
                and fine.fit.inliers >= _MIN_WIDE_INLIERS
                and (not best or fine.share > _CLEARLY_BETTER * best.share)
            ):
                best = fine
        # Matched again from the found pose, the patches are warped and blurred more truly.
        return best if best is as_predicted else best and (self._attempt(best.mean, 0, 0, _FINAL) or best)

    def _is_sure(self) -> bool:
        return bool(self.prior_cov.item(0) < (_SURE_PX * self.pixel_m) ** 2)

    def _attempt(self, around: np.ndarray, looser: int, coarser: int, effort: _Effort) -> Sighting | None:
        is_sure, share = self._is_sure(), self.share_of_samples
        samples = round(effort.samples * share), round((effort.latest_samples if is_sure else effort.samples) * share)
        learned = self.learned if effort is _FINAL else None
        settings = effort.search_px, effort.sure_score, effort.measures_tilt and not learned, is_sure
        prior = self.prior_mean, self.prior_cov, self.pixel_m, 4.0**looser
        arguments, exchange = (self.scene, self.part, self.pairings, around, prior, coarser, samples, settings), None
        if learned:
            exchange = np.zeros((len(pyramids := _pyramids(self.pairings)), samples[0], 14))
            _sighting(*arguments, exchange)
            for asked, (key, shot, level) in zip(exchange, pyramids, strict=True):
                learned.answer(asked, key[level:], shot[level:])
        found = _sighting(*arguments, exchange)
        return found if found.share else None


@kernel
def _sighting(
    scene: Scene,
    part: int,
    pairings: list[Pairing],
    around: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray, float, float],
    coarser: int,
    samples: tuple[int, int],
    settings: tuple[int, float, bool, bool],
    exchange: np.ndarray | None,
) -> Sighting:
    """`samples` are for an anchor and for a latest picture. `prior` is that of `_slackened`, after its mean."""
    room, scratch, (search_px, sure_score, measures_tilt, is_sure) = samples[0] * len(pairings), new_scratch(), settings
    out, tried, spans = new_matches(room), np.empty(room, np.int64), np.zeros((len(pairings), 4), np.int64)
    count, tried_count = 0, 0
    for n, (picture, level, keyframe, shared, is_anchor) in enumerate(pairings):
        surfels, floor_px = (
            shared[: samples[0 if is_anchor else 1]],
            _ANCHOR_FLOOR_PX if is_anchor else _LATEST_FLOOR_PX,
        )
        how = MatchSettings(search_px, _MIN_SCORE, sure_score, _MIN_CONTRAST, floor_px, measures_tilt, is_sure)
        key, shot = _shot(keyframe.picture, level + coarser, keyframe.mean), _shot(picture, level + coarser, around)
        spans[n, 0], spans[n, 2] = count, len(surfels)
        if exchange is None:
            count = match_surfels(scene, part, surfels, key, shot, how, 1.0, scratch, out, count, None)
        else:
            count = match_surfels(scene, part, surfels, key, shot, how, 1.0, scratch, out, count, exchange[n])
        spans[n, 1] = count
        for surfel in surfels:
            tried[tried_count], tried_count = surfel, tried_count + 1
    matches = Matches(out.rows[:count], out.surfel[:count], out.depth_gradient[:count], out.tilt[:count])
    cov, offset = _slackened(prior[1], prior[2], prior[3]), pose_offset(prior[0], around)
    fit, mean = fit_motion(matches.rows, cov, offset, _INDEPENDENT_MATCHES), around.copy()
    nudge(mean, fit.change)
    is_anchored, agreeing, asked, moved2, turned2 = False, 0.0, 4.0, 0.0, 0.0  # a handful can all agree by chance
    for n, (_, _, _, shared, is_anchor) in enumerate(pairings):
        for match in range(spans[n, 0], spans[n, 1]):
            spans[n, 3] += fit.chi2[match] < INLIER_CHI2
        is_anchored |= is_anchor and spans[n, 3] > _ANCHORED_SHARE * (spans[n, 2] + 4)
        say = min(min(len(shared), samples[0]) / spans[n, 2], _LATEST_SAY)
        agreeing, asked = agreeing + say * spans[n, 3], asked + say * spans[n, 2]
    for i in range(PART_DOF):
        moved2, turned2 = moved2 + (i < 3) * fit.change[i] ** 2, turned2 + (i >= 3) * fit.change[i] ** 2
    shift_m = math.sqrt(moved2) + math.sqrt(turned2) * scene.radius_m[part] / 2
    share = agreeing / asked * (fit.inliers >= MIN_INLIERS)
    return Sighting(share, is_anchored, shift_m, around, mean, matches, fit, tried[:tried_count], spans)


@kernel
def _shot(picture: Picture, level: int, mean: np.ndarray) -> Shot:
    left, top, scale = float(picture.left), float(picture.top), 1 / (1 << level)
    return Shot(picture.pyramid[level], left, top, scale, picture.viewpoint, mean, picture.dt_s, picture.exposure_s)


@kernel
def _slackened(state_cov: np.ndarray, pixel_m: float, rigid_gain: float) -> np.ndarray:
    cov = np.empty((PART_DOF, PART_DOF))
    for i in range(PART_DOF):
        for j in range(PART_DOF):
            slack = (_PLACE_SLACK_PX * pixel_m if i < 3 else _SHAPE_SLACK[i]) * (i == j)
            cov[i, j] = (state_cov[i, j] + slack**2) * (rigid_gain if max(i, j) < RIGID_DOF else 1.0)
    return cov


@kernel
def last_seen(pairings: list[Pairing]) -> np.ndarray:
    """The pose in the newest of their stored pictures, at rest."""
    newest, mean = pairings[0].keyframe, np.zeros(2 * PART_DOF)
    for pairing in pairings:
        newest = pairing.keyframe if pairing.keyframe.picture.t_ns > newest.picture.t_ns else newest
    for i in range(PART_DOF):
        mean[i] = newest.mean[i]
    return mean


@kernel
def _pyramids(pairings: list[Pairing]) -> list[tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...], int]]:
    return [(one.keyframe.picture.pyramid, one.picture.pyramid, one.level) for one in pairings]
