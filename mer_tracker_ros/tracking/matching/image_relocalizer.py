"""The image relocalizer: each part's pose, from frames against its stored pictures and from depth."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import PYRAMID_LEVELS, DepthView, FrameStep, FrameView
from mer_tracker_ros.tracking.blinktrack.surfels import surfel_matcher
from mer_tracker_ros.tracking.matching.depth_fit import depth_rows
from mer_tracker_ros.tracking.matching.hinges import cut_gains, slabs_of
from mer_tracker_ros.tracking.matching.keyframes import Album, Keyframe
from mer_tracker_ros.tracking.matching.matcher import new_scratch
from mer_tracker_ros.tracking.matching.pose_search import MIN_INLIERS, Pairing, PoseSearch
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
)
from mer_tracker_ros.tracking.model.scene import Outlook, Scene, build_scene, surface_of
from mer_tracker_ros.tracking.model.surface import MIN_TRUST
from mer_tracker_ros.tracking.model.visibility import Sights, sights_of
from mer_tracker_ros.tracking.self_calibration.corrections import corrected_keyframe, spoils_poses
from mer_tracker_ros.tracking.self_calibration.residuals import Residuals, residuals_of

_MAX_RADIUS_PX = 100.0  # a part that looks larger is matched at a lower resolution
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
        self._albums: dict[int, Album] = {}
        self._scratch = new_scratch()

    def measure(
        self, step: FrameStep, outlook: Outlook, with_residuals: bool = False, weights: str | None = None
    ) -> Findings:
        """With `weights`, even empty for the shipped ones, the learned matcher makes the final matches."""
        scene, prior, resting, rest_pose, wanted, effort = outlook
        findings = _no_findings(step.t_ns, len(resting))
        findings.evidence.kind[resting & wanted], findings.evidence.around[:] = AT_REST, rest_pose
        wanted = wanted & ~resting
        sights = [sights_of(scene, view.viewpoint, prior.mean, wanted, MIN_TRUST) for view in step.views]
        for part in np.flatnonzero(wanted).tolist():
            mean = prior.mean[part]
            if not (pairings := self._pair(step.views, sights, part, scene.part_ids.item(part))):
                continue
            pixel_m = sights[0].centre.item(part, 2) / step.views[0].viewpoint.lens[0]
            learned = None if weights is None else surfel_matcher(weights)
            search = PoseSearch(scene, part, pairings, mean, self._scratch, learned, effort)
            found = search.find(prior.cov[part, :PART_DOF, :PART_DOF], pixel_m * 2 ** pairings[0].level)
            findings.agreement[part] = found.share if found else 0
            if found is None or found.share < _MIN_SHARE:
                continue
            if with_residuals:
                cov = prior.cov[part, :PART_DOF, :PART_DOF]
                findings.residuals.append(residuals_of(scene, part, pairings, found, mean, cov))
            findings.anchored[part] = found.is_anchored
            _record(findings.evidence, part, found.around, found.fit)
            # A part that was thought to rest, or to be surely elsewhere, has gone astray within about one frame.
            jump = pose_offset(found.mean, mean)
            is_surprise = jump[:3].dot(jump[:3]) > _SURPRISE**2 * (prior.cov[part, :3, :3].trace() + pixel_m**2)
            if is_surprise or not any(mean[PART_DOF:].tolist()):
                findings.evidence.jump[part] = np.concatenate([jump, jump / step.views[0].period_s])
            if found.share > _REFINING_SHARE:
                sigma_m = scene.sigma_m[scene.first_surfel[part] :]
                correction = surface_correction(found.matches, found.fit.change, found.fit.chi2, sigma_m)
                findings.corrections[part] = SurfaceCorrection(*correction, found.tried)
            xyz, frame = scene.xyz[scene.first_surfel[part] :], (scene.axes[part], scene.radius_m[part])
            slabs = slabs_of(xyz, found.matches.surfel, *frame)
            findings.cut_gains[part] = cut_gains(found.matches.rows, found.fit.change, slabs), len(slabs)
        return findings

    def measure_depth(self, view: DepthView, outlook: Outlook) -> Findings:
        scene, prior, wanted = outlook.scene, outlook.motion, outlook.wanted & ~outlook.resting
        findings, sights = (
            _no_findings(view.t_ns, len(wanted)),
            sights_of(scene, view.viewpoint, prior.mean, wanted, 0.0),
        )
        for part in np.flatnonzero(wanted).tolist():
            mean, surfels = prior.mean[part], sights.seen[part].nonzero()[0]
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
        album = self._albums.get(alone.part_ids.item(0))
        return list(likely_poses(surface_of(alone, 0), album.keyframes if album else [], views, centre, pixel_m))

    def confirm(self, views: Sequence[FrameView], alone: Scene, guess: np.ndarray, pixel_m: float) -> np.ndarray | None:
        """The state near a guess in which such a part's old pictures match, if there is one."""
        cov = np.diag(np.repeat([_RECOVERY_SPREAD * alone.radius_m[0], _RECOVERY_SPREAD, 0.03], [3, 3, 6]) ** 2)
        sights = [sights_of(alone, view.viewpoint, guess[None], np.ones(1, np.bool_), MIN_TRUST) for view in views]
        pairings = [pairing for pairing in self._pair(views, sights, 0, alone.part_ids.item(0)) if pairing.is_anchor]
        found = PoseSearch(alone, 0, pairings, guess, self._scratch).find(cov, pixel_m) if pairings else None
        is_confirmed = found and found.share > _RECOVERY_SHARE and found.fit.inliers >= _RECOVERY_INLIERS
        return found.mean if found and is_confirmed else None

    def remember(
        self, step: FrameStep, scene: Scene, motion: Motion, kind: np.ndarray, adrift: np.ndarray, first_part: int = 0
    ) -> None:
        """Keep the frames in which the parts were found, and each part's first. `kind` is the frames' evidence.

        A part that is `adrift` gets no new anchors, so that it can only be confirmed by pictures from before.
        """
        self._albums = {part_id: self._albums.get(part_id) or Album() for part_id in scene.part_ids.tolist()}
        albums, kinds = list(self._albums.values()), kind.tolist()
        for view in step.views:
            latest = [album.latest.get(view.camera) for album in albums]
            is_due = [not one or view.t_ns - one.t_ns >= _RENEW_NS[how] for one, how in zip(latest, kinds, strict=True)]
            wanted = np.array(is_due, np.bool_)
            wanted[:first_part] = False
            sights = sights_of(scene, view.viewpoint, motion.mean, wanted, 0.0)
            for part in np.flatnonzero(wanted).tolist():
                keyframe = Keyframe.of(view, motion.mean[part].copy(), sights.seen[part].copy(), sights.direction[part])
                if (
                    (kinds[part] != NOTHING or not latest[part])
                    and not adrift[part]
                    and albums[part].wants(keyframe.direction)
                    and np.count_nonzero(keyframe.seen) >= 3
                ):
                    u, v, _, radius_px = sights.centre[part].tolist()
                    albums[part].store(keyframe := keyframe.cropped((u, v), radius_px))
                albums[part].latest[view.camera] = keyframe

    def recalibrate(self, camera: int, error: np.ndarray) -> None:
        """Corrects the stored pictures of a camera that was found to have this further error."""
        for album in self._albums.values():
            album.change(camera, lambda keyframe: corrected_keyframe(keyframe, error))
            if spoils_poses(error):
                album.forget_moving()

    def hand_down(self, scene: Scene, parents: np.ndarray, centres: np.ndarray) -> None:
        """The scene's last parts were made from these, with their centres at these places in them."""
        for child, (parent, centre) in enumerate(
            zip(parents, centres, strict=True), len(scene.part_ids) - len(parents)
        ):
            if album := self._albums.get(int(scene.part_ids[parent])):
                alone = build_scene([0], [surface_of(scene, child)])
                self._albums[int(scene.part_ids[child])] = album.handed_down(alone, centre)

    def _pair(self, views: Sequence[FrameView], sights: list[Sights], part: int, part_id: int) -> list[Pairing]:
        album, pairings = self._albums.get(part_id), []
        if album is None:
            return []
        for view, (seen, direction, centre) in zip(views, sights, strict=True):
            level = min(math.ceil(math.log2(max(1, centre.item(part, 3) / _MAX_RADIUS_PX))), PYRAMID_LEVELS - 3)
            latest, anchor = album.latest.get(view.camera), album.anchor(direction[part])
            for keyframe in (anchor, None if latest is anchor else latest):
                if keyframe and len(shared := (seen[part] & keyframe.seen).nonzero()[0]):
                    pairings.append(Pairing(view, level, keyframe, shared, keyframe is anchor))
        return pairings


def _no_findings(t_ns: int, parts: int) -> Findings:
    return Findings(
        no_evidence(t_ns, False, parts, PART_DOF), np.full(parts, np.nan), np.zeros(parts, np.bool_), {}, {}, []
    )


def _record(evidence: Evidence, part: int, around: np.ndarray, fit: Fit) -> None:
    evidence.kind[part], evidence.around[part] = MEASURED, around[:PART_DOF]
    evidence.information[part], evidence.pull[part] = fit.information, fit.pull
