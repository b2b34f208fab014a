"""The image relocalizer: each part's pose, from frames against its stored pictures and from depth."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import dot, vector_at
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import DepthView, FrameStep, FrameView
from mer_tracker_ros.tracking.blinktrack.surfels import surfel_matcher
from mer_tracker_ros.tracking.matching.depth_fit import depth_rows
from mer_tracker_ros.tracking.matching.hinges import cut_gains, slabs_of
from mer_tracker_ros.tracking.matching.keyframes import Albums, Keyframe, Picture, pictures_of, remember
from mer_tracker_ros.tracking.matching.pose_search import MIN_INLIERS, PoseSearch, Sighting, pair
from mer_tracker_ros.tracking.matching.solver import INLIER_CHI2, Fit, fit_motion
from mer_tracker_ros.tracking.matching.surface_fit import SurfaceCorrection, surface_correction
from mer_tracker_ros.tracking.matching.turn_search import likely_poses
from mer_tracker_ros.tracking.model.motion import (
    AT_REST,
    MEASURED,
    NOTHING,
    PART_DOF,
    Evidence,
    Motion,
    no_evidence,
    pose_offset,
    recentred_mean,
)
from mer_tracker_ros.tracking.model.scene import Outlook, Scene, build_scene, surface_of
from mer_tracker_ros.tracking.model.views import parts_from_camera
from mer_tracker_ros.tracking.model.visibility import sight_of
from mer_tracker_ros.tracking.self_calibration.corrections import corrected_keyframe, spoils_poses
from mer_tracker_ros.tracking.self_calibration.residuals import Residuals, residuals_of

_MIN_SHARE = 0.2
_SURPRISE = 8.0  # in standard deviations
_REFINING_SHARE = 0.4  # under this the pose is too doubtful to correct the surface by
_RECOVERY_SPREAD, _RECOVERY_SHARE, _RECOVERY_INLIERS = 0.25, 0.38, 25
_INDEPENDENT_DEPTHS = 10.0
# A camera's latest picture is replaced when it is this old, by what the frame said of the part.
_RENEW_NS = {MEASURED: 0, NOTHING: round(0.09 * NS_PER_S), AT_REST: NS_PER_S // 2}


class Findings(NamedTuple):
    evidence: Evidence
    agreement: np.ndarray  # [P], the share of patches that agree; NaN where none could be tried
    anchored: np.ndarray  # [P], an old picture confirms the pose
    corrections: dict[int, SurfaceCorrection]  # by part
    cut_gains: dict[int, tuple[np.ndarray, int]]  # and the matches behind them
    residuals: list[Residuals]  # for self-calibration, if asked for


class ImageRelocalizer:
    def __init__(self) -> None:
        self._albums = Albums()
        self._listed: tuple[FrameStep, list[Picture]] | None = None

    def measure(
        self, step: FrameStep, outlook: Outlook, with_residuals: bool = False, weights: str | None = None
    ) -> Findings:
        """With `weights`, even empty for the shipped ones, the learned matcher makes the final matches."""
        scene, prior, resting, rest_pose, wanted, effort = outlook
        findings = _no_findings(step.t_ns, len(resting))
        findings.evidence.kind[resting & wanted], findings.evidence.around[:] = AT_REST, rest_pose
        pictures, learned = self._pictures(step), None if weights is None else surfel_matcher(weights)
        for part in (wanted & ~resting).nonzero()[0].tolist():
            if (slot := self._albums.slots.get(scene.part_ids.item(part))) is None:
                continue
            pairings, level, pixel_m = pair(self._albums.shelf, slot, pictures, scene, prior.mean, part, True)
            if level < 0:
                continue
            mean, cov = prior.mean[part], prior.cov[part]
            found = PoseSearch(scene, part, pairings, mean, cov, pixel_m * 2**level, learned, effort).find()
            findings.agreement[part] = found.share if found else 0
            if found is None or found.share < _MIN_SHARE:
                continue
            if with_residuals:
                findings.residuals.append(residuals_of(scene, part, pairings, found, mean, cov))
            findings.anchored[part] = found.is_anchored
            correction, gains = _conclude(
                scene, part, found, mean, cov, pixel_m, step.views[0].period_s, findings.evidence
            )
            findings.cut_gains[part] = gains, len(found.matches.surfel)
            if found.share > _REFINING_SHARE:
                findings.corrections[part] = SurfaceCorrection(*correction, found.tried)
        return findings

    def measure_depth(self, view: DepthView, outlook: Outlook) -> Findings:
        scene, prior, wanted = outlook.scene, outlook.motion, outlook.wanted & ~outlook.resting
        findings, placement = _no_findings(view.t_ns, len(wanted)), parts_from_camera(view.viewpoint, prior.mean)
        for part in np.flatnonzero(wanted).tolist():
            mean, surfels = prior.mean[part], sight_of(scene, placement, part, view.viewpoint, 0.0).surfels
            rows, used, noise_m = depth_rows(scene, part, surfels, mean, view.viewpoint, view.depth_m)
            if len(rows) < MIN_INLIERS:
                continue
            cov = prior.cov[part, :PART_DOF, :PART_DOF] + 1e-8 * np.eye(PART_DOF)
            fit = fit_motion(rows, cov, np.zeros(PART_DOF), _INDEPENDENT_DEPTHS)
            if fit.inliers < max(MIN_INLIERS, len(surfels) / 2):
                continue
            _record(findings.evidence, part, mean, fit)
            good = fit.chi2 < 2 * INLIER_CHI2
            gap_m = (rows[good, 0, PART_DOF] - rows[good, 0, :PART_DOF] @ fit.change) * noise_m[good, 0]
            information = noise_m[good, 1] ** -2.0
            depth = np.column_stack([information, information * gap_m])
            findings.corrections[part] = SurfaceCorrection(used[good], depth, np.zeros((len(depth), 4, 3)), used[good])
        return findings

    def guess_turns(
        self, views: Sequence[FrameView], alone: Scene, centre: np.ndarray, pixel_m: float
    ) -> list[np.ndarray]:
        """The states in which a lost part, `alone` in its scene, would look as these frames do there."""
        anchors, _ = self._albums.read(alone.part_ids.item(0))
        return list(likely_poses(surface_of(alone, 0), anchors, views, centre, pixel_m))

    def confirm(self, views: Sequence[FrameView], alone: Scene, guess: np.ndarray, pixel_m: float) -> np.ndarray | None:
        """The state near a guess in which such a part's old pictures match, if there is one."""
        cov = np.diag(np.repeat([_RECOVERY_SPREAD * alone.radius_m[0], _RECOVERY_SPREAD, 0.03], [3, 3, 6]) ** 2)
        if (slot := self._albums.slots.get(alone.part_ids.item(0))) is None:
            return None
        pairings, level, _ = pair(self._albums.shelf, slot, pictures_of(views), alone, guess[None], 0, False)
        found = PoseSearch(alone, 0, pairings, guess, cov, pixel_m).find() if level >= 0 else None
        is_confirmed = found and found.share > _RECOVERY_SHARE and found.fit.inliers >= _RECOVERY_INLIERS
        return found.mean if found and is_confirmed else None

    def remember(
        self, step: FrameStep, scene: Scene, motion: Motion, kind: np.ndarray, adrift: np.ndarray, first_part: int = 0
    ) -> None:
        """Keep the frames in which the parts were found, and each part's first. `kind` is the frames' evidence.

        A part that is `adrift` gets no new anchors, so that it can only be confirmed by pictures from before.
        """
        self._albums.keep(scene.part_ids.tolist())
        renew_ns = np.array([_RENEW_NS[how] for how in kind.tolist()], np.int64)
        pictures = self._pictures(step)
        remember(self._albums.shelf, pictures, scene, motion.mean, first_part, renew_ns, kind != NOTHING, adrift)

    def recalibrate(self, camera: int, error: np.ndarray) -> None:
        """Corrects the stored pictures of a camera that was found to have this further error."""
        for part_id in list(self._albums.slots):
            anchors, latest = (
                [corrected_keyframe(one, error) if one.picture.camera == camera else one for one in keyframes]
                for keyframes in self._albums.read(part_id)
            )
            at_rest = [one for one in anchors if not one.mean[PART_DOF:].any()] if spoils_poses(error) else []
            self._albums.write(part_id, at_rest or anchors, latest)

    def hand_down(self, scene: Scene, parents: np.ndarray, centres: np.ndarray) -> None:
        """The scene's last parts were made from these, with their centres at these places in them."""
        for child, (parent, centre) in enumerate(
            zip(parents, centres, strict=True), len(scene.part_ids) - len(parents)
        ):
            alone = build_scene([0], [surface_of(scene, child)])
            pictures = self._albums.read(scene.part_ids.item(parent))
            anchors, latest = ([_handed_down(one, alone, centre) for one in keyframes] for keyframes in pictures)
            self._albums.write(scene.part_ids.item(child), anchors, latest)

    def _pictures(self, step: FrameStep) -> list[Picture]:
        if not (self._listed and self._listed[0] is step):
            self._listed = step, pictures_of(step.views)
        return self._listed[1]


def _handed_down(keyframe: Keyframe, alone: Scene, centre: np.ndarray) -> Keyframe:
    """For a part that was made from this picture's, with its centre there. `alone` holds just that part."""
    mean, viewpoint = recentred_mean(keyframe.mean, centre)[0], keyframe.picture.viewpoint
    sight = sight_of(alone, parts_from_camera(viewpoint, mean[None]), 0, viewpoint, 0.0)
    return Keyframe(keyframe.picture, mean, sight.seen, sight.direction)


def _no_findings(t_ns: int, parts: int) -> Findings:
    return Findings(no_evidence(t_ns, False, parts), np.full(parts, np.nan), np.zeros(parts, np.bool_), {}, {}, [])


@kernel
def _record(evidence: Evidence, part: int, around: np.ndarray, fit: Fit) -> None:
    evidence.kind[part] = MEASURED
    for i in range(PART_DOF):
        evidence.around[part, i], evidence.pull[part, i] = around[i], fit.pull[i]
        for j in range(PART_DOF):
            evidence.information[part, i, j] = fit.information[i, j]


@kernel
def _conclude(
    scene: Scene,
    part: int,
    found: Sighting,
    prior_mean: np.ndarray,
    prior_cov: np.ndarray,
    pixel_m: float,
    period_s: float,
    evidence: Evidence,
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], np.ndarray]:
    """Records the evidence. Returns what the matches say of the surface, and of hinges."""
    _record(evidence, part, found.around, found.fit)
    # A part that was thought to rest, or to be surely elsewhere, has gone astray within about one frame.
    jump, variance = pose_offset(found.mean, prior_mean), prior_cov[0, 0] + prior_cov[1, 1] + prior_cov[2, 2]
    is_surprise = dot(vector_at(jump, 0), vector_at(jump, 0)) > _SURPRISE**2 * (variance + pixel_m**2)
    if is_surprise or not prior_mean[PART_DOF:].any():
        for i in range(PART_DOF):
            evidence.jump[part, i], evidence.jump[part, PART_DOF + i] = jump[i], jump[i] / period_s
    first, matches, fit = scene.first_surfel[part], found.matches, found.fit
    slabs = slabs_of(scene.xyz[first:], matches.surfel, scene.axes[part], scene.radius_m[part])
    correction = surface_correction(matches, fit.change, fit.chi2, scene.sigma_m[first:])
    return correction, cut_gains(matches.rows, fit.change, slabs)
