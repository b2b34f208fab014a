"""Lifting. A node is what one view shows at one point: the feature networks' inputs, and its place in 3D.

Offsets that the networks see are in the world's axes, in units of what a pixel covers at the point.
"""

from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.lens import project_points
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.sync.measurements import SLICES_PER_S
from mer_tracker_ros.tracking.mer.patches import (
    EVENT_SPACING_PX,
    PATCH,
    PEAK_CUES,
    SHIFTS,
    SPACINGS_PX,
    TEMPLATE,
    correlate,
    cut_patches,
    cut_voxels,
    warp_looks,
)
from mer_tracker_ros.tracking.mer.sightings import Sighting
from mer_tracker_ros.tracking.model.columns import picked
from mer_tracker_ros.tracking.model.views import to_camera

FIRST, LATEST = 0, 1  # a point's two looks in each frame camera
VIEW_CUES, LOOK_CUES, MATCH_CUES = 23, 5, PEAK_CUES + 1
_GREY_NOISE, _EVENT_NOISE = 1.0, 0.3
_MIN_FACING = -0.6  # normals are rough, so a point that seems to face a little away still gets a node
_FLOW_S, _MAX_FLOW_PX_PER_S = 1e-3, 2e4
MAX_DEPTH_GAP_PX = 20.0  # further off, the depth image shows another surface


class Sights(NamedTuple):
    """How each view sees each point: [N, views, ...], or a flat selection of those."""

    uv: np.ndarray
    to_px: np.ndarray  # [2, 3], from a step in the world
    toward: np.ndarray  # the direction to the camera
    flow_px_per_s: np.ndarray
    blur_px: np.ndarray
    facing: np.ndarray  # a cosine, lowered where something seems to be in the way
    gap_px: np.ndarray  # from the point to the depth image's surface, or NaN
    has_node: np.ndarray
    is_inside: np.ndarray
    cues: np.ndarray


class Looks(NamedTuple):
    """Stored patches, [N, streams, 2, ...]. Vectors are in each point's own axes, which turn with its part."""

    patches: np.ndarray
    to_px: np.ndarray
    toward: np.ndarray  # zero where there is no look
    centre_px: np.ndarray  # where the point is in the patch
    blur_px: np.ndarray
    facing: np.ndarray


def no_looks(count: int, streams: int) -> Looks:
    shapes = (2, 3), (3,), (2,), (), ()
    patches = np.zeros((count, streams, 2, len(SPACINGS_PX), PATCH, PATCH), np.uint8)
    return Looks(patches, *(np.zeros((count, streams, 2, *shape)) for shape in shapes))


def dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dots(vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (lengths(vectors)[..., None] + 1e-12)


def take_sights(sighting: Sighting, residual: np.ndarray) -> Sights:
    """Of the geometric estimate plus `residual`."""
    geometry, pixel_m, columns = sighting.geometry, sighting.geometry.pixel_m[:, None], []
    steps = np.vstack([np.zeros(3), np.eye(3)])[:, None] * pixel_m
    for view in sighting.views:
        viewpoint, dt_s = view.viewpoint, (view.t_ns - sighting.tracks.t_ns) / NS_PER_S
        xyz, velocity, pose = view.xyz + residual, view.velocity, viewpoint.camera_from_world
        later = to_camera(pose + _FLOW_S * viewpoint.camera_from_world_per_s, xyz + _FLOW_S * velocity)
        in_camera = np.concatenate([to_camera(pose, xyz + steps), later[None]])
        uv = project_points(viewpoint.lens, in_camera.reshape(-1, 3)).reshape(5, -1, 2)
        margin_px = np.minimum(uv[0] + 0.5, np.array([viewpoint.width, viewpoint.height]) - 0.5 - uv[0]).min(1)
        gap_m = np.full(len(xyz), np.nan)
        if view.depth:
            gap_m = view.depth.gaps_m(xyz + velocity * ((view.depth.t_ns - view.t_ns) / NS_PER_S))
        scalars = margin_px, gap_m, np.full(len(xyz), dt_s), np.full(len(xyz), view.exposure_s)
        columns.append((uv.transpose(1, 2, 0), -in_camera[0] @ pose[:3, :3], view.crowding, *scalars))
    uv, toward, crowding, margin_px, gap_m, age_s, exposure_s = (np.stack(c, 1) for c in zip(*columns, strict=True))
    is_inside = (margin_px > -2) & np.isfinite(uv).all((2, 3))
    uv[~is_inside], margin_px[~is_inside], toward = 0, -2, unit(toward)
    per_step, gap_px = uv[..., 1:4] - uv[..., :1], gap_m / pixel_m
    flow = ((uv[..., 4] - uv[..., 0]) / _FLOW_S).clip(-_MAX_FLOW_PX_PER_S, _MAX_FLOW_PX_PER_S)
    normal, is_sided, known_gap = geometry.normal[:, None], geometry.is_sided[:, None], np.nan_to_num(gap_px)
    cosine = dots(normal, toward)
    facing = np.where(is_sided, cosine, np.where(normal.any(-1), np.abs(cosine), 0.5))
    cues = [
        2 * facing,
        np.tanh(8 * facing),
        np.tanh(0.03 * dots(np.cross(geometry.spin, geometry.normal)[:, None], toward)) * np.sign(cosine * facing) * 2,
        np.tanh(dots(geometry.outward[:, None], toward)),
        2 * geometry.cover,
        geometry.cover > 0.5,
        geometry.cover > 0.3,
        np.tanh(30 * facing),
        2 * ((facing > 0) & (geometry.cover < 0.5) & (margin_px > 0)) - 1,
        np.tanh(margin_px / 8),
        (50 * age_s).clip(-3, 1),
        np.log1p(lengths(flow) / 300),
        np.log1p(lengths(flow) * exposure_s / 4),
        np.log((per_step**2).sum((2, 3)) / 2 + 0.01) / 2,
        np.isfinite(gap_px),
        np.arcsinh(known_gap / 3).clip(-4, 4) / 2,
        np.exp(-((known_gap / 5) ** 2)) * np.isfinite(gap_px),
    ]
    return Sights(
        np.ascontiguousarray(uv[..., 0]),
        per_step / pixel_m[..., None, None],
        toward,
        flow,
        flow * exposure_s[..., None],
        facing - 0.9 * geometry.cover - 0.6 * (known_gap < -MAX_DEPTH_GAP_PX / 2),
        gap_px,
        is_inside & (facing > _MIN_FACING) & ~geometry.resting[:, None],
        is_inside,
        np.dstack([*cues, crowding]).astype(np.float32),
    )


class Nodes(NamedTuple):
    """All of one kind, frames or events."""

    point: np.ndarray
    view: np.ndarray
    inputs: dict[str, np.ndarray]  # of the kind's network
    patches: np.ndarray  # as they were cut


def frame_patches(sighting: Sighting, sights: Sights, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points, views and patches, for the wanted [N, views] in frames."""
    wanted = wanted & [not view.is_events for view in sighting.views]
    views = [(k, view) for k, view in enumerate(sighting.views) if not view.is_events]
    patches = [cut_patches(view.images[:3], sights.uv[wanted[:, k], k]) for k, view in views]
    return *np.nonzero(wanted.T)[::-1], np.concatenate(patches)  # type: ignore[return-value]


class Lifter:
    def __init__(self, sighting: Sighting, sights: Sights, looks: Looks, axes: np.ndarray, cues: np.ndarray) -> None:
        """`axes` [N, 3, 3] take each point's own axes to the world's; `cues` are per point."""
        self._sighting, self._sights, self._looks, self._cues = sighting, sights, looks, cues
        self._axes, self._to_own = axes, np.linalg.inv(axes)

    def frames(self) -> Nodes:
        point, view, patches = frame_patches(self._sighting, self._sights, self._sights.has_node)
        sights, scales = picked(self._sights, (point, view)), len(SPACINGS_PX)
        templates, cues = [], []
        for look in (FIRST, LATEST):
            rows, affine, own_blur_px, look_cues = self._warp(point, view, sights, look)
            # A look that is blurred already needs only the rest.
            rest = np.sqrt((1 - (own_blur_px / (lengths(sights.blur_px) + 1e-6)) ** 2).clip(0))
            templates.append(warp_looks(self._looks.patches, rows, affine, sights.blur_px * rest[:, None], SPACINGS_PX))
            cues.append(look_cues)
        both = np.stack(templates, 2).reshape(-1, 2, TEMPLATE, TEMPLATE)
        maps, peaks = correlate(patches.reshape(-1, PATCH, PATCH), both, _GREY_NOISE)
        grey = [_standardized(_middle(image), 3 * _GREY_NOISE)[:, :, None] for image in (patches, templates[FIRST])]
        pictures = np.concatenate([*grey, 2 * maps.reshape(-1, scales, 2, SHIFTS, SHIFTS)], 2)
        peaks = peaks.reshape(-1, 2 * scales, 5 + PEAK_CUES)
        inputs = self._inputs(point, sights, peaks, SPACINGS_PX.repeat(2), cues)
        return Nodes(point, view, {"pictures": pictures, **inputs}, patches)

    def events(self) -> Nodes:
        views, wanted = self._sighting.views, self._sights.has_node & [view.is_events for view in self._sighting.views]
        view, point = np.nonzero(wanted.T)
        sights, spacing_px = picked(self._sights, (point, view)), np.array([float(EVENT_SPACING_PX)])
        flow_px = sights.flow_px_per_s / SLICES_PER_S
        voxels = np.concatenate(
            [cut_voxels(views[k].images, sights.uv[view == k], flow_px[view == k]) for k in np.unique(view)]
        )
        # The events that a look would fire, moving as the point is thought to.
        templates, cues = [], []
        for look in (FIRST, LATEST):
            rows, affine, _, look_cues = self._warp(point, view, sights, look)
            half_step, logs = np.einsum("nij,nj->ni", affine[..., :2], 1.5 * unit(flow_px)), []
            for sign in (-1, 1):
                moved = np.dstack([affine[..., :2], affine[..., 2] + sign * half_step])
                logs.append(np.log(warp_looks(self._looks.patches, rows, moved, 0 * flow_px, spacing_px) + 8))
            templates.append(30 * (logs[0] - logs[1]))
            cues.append(look_cues)
        maps, peaks = correlate(voxels.sum(1), np.concatenate(templates, 1), _EVENT_NOISE)
        pictures = np.concatenate([np.arcsinh(_middle(voxels) / 3), 2 * maps], 1)
        return Nodes(
            point, view, {"pictures": pictures, **self._inputs(point, sights, peaks, spacing_px, cues)}, voxels
        )

    def _warp(self, point: np.ndarray, view: np.ndarray, sights: Sights, look: int) -> tuple[np.ndarray, ...]:
        """Picks the look that was taken from the most similar direction, and maps through the tangent plane to it."""
        looks, to_own = self._looks, self._to_own[point]
        towards, toward = looks.toward[point, :, look], unit(np.einsum("nij,nj->ni", to_own, sights.toward))
        cosine = dots(towards, toward[:, None])
        merit = cosine + 1.5 * np.minimum(looks.facing[point, :, look] - 0.25, 0) - 9 * ~towards.any(-1)
        stream = merit.argmax(1)
        chosen, cosine = (
            picked(looks._replace(patches=looks.facing), (point, stream, look)),
            cosine[np.arange(len(point)), stream],
        )
        between = unit(sights.toward + unit(np.einsum("nij,nj->ni", self._axes[point], chosen.toward)))
        normal = self._sighting.geometry.normal[point]
        normal = unit(normal * np.sign(dots(normal, between))[:, None] + 0.3 * between)
        step = _back_projection(sights.to_px)
        slide = np.einsum("ni,nij->nj", normal, step) / np.maximum(dots(normal, sights.toward), 0.2)[:, None]
        linear = chosen.to_px @ to_own @ (step - sights.toward[:, :, None] * slide[:, None])
        streams = np.array([one.stream for one in self._sighting.views])[view]
        stretch = np.log((linear**2).sum((1, 2)) / 2 + 0.05).clip(max=4)
        cues = [2 * cosine - 1, 2 * chosen.facing, np.log1p(chosen.blur_px / 4), stream == streams, stretch]
        rows = np.ravel_multi_index((point, stream, np.full_like(point, look)), looks.facing.shape)
        return rows, np.dstack([linear, chosen.centre_px]), chosen.blur_px, np.column_stack(cues)

    def _inputs(
        self, point: np.ndarray, sights: Sights, peaks: np.ndarray, spacing_px: np.ndarray, cues: list[np.ndarray]
    ) -> dict[str, np.ndarray]:
        """A match is an offset and its information matrix, 3 + 9 numbers. The last is the depth image's."""
        to_px = (sights.to_px * self._sighting.geometry.pixel_m[point, None, None]).astype(np.float32)
        spacing_px = spacing_px.astype(np.float32)[:, None]
        shift_px, (across, down) = peaks[..., :2] * spacing_px, to_px.transpose(1, 0, 2)
        basis = np.stack([_outer(across, across), _outer(across, down) + _outer(down, across), _outer(down, down)], 1)
        matches = np.zeros((len(point), peaks.shape[1] + 1, 12), np.float32)
        matches[:, :-1, :3] = shift_px @ _back_projection(to_px).transpose(0, 2, 1)
        matches[:, :-1, 3:] = (4 * peaks[..., 2:5] / spacing_px**2) @ basis
        is_near = np.abs(sights.gap_px) < MAX_DEPTH_GAP_PX
        matches[is_near, -1, :3] = -(sights.toward * sights.gap_px[:, None])[is_near]
        matches[:, -1, 3:] = 0.3 * _outer(sights.toward, sights.toward) * is_near[:, None]
        shifts = shift_px[..., 0] + 1j * shift_px[..., 1]
        agreement = np.exp(-(np.abs(shifts[:, :, None] - shifts[:, None]) ** 2) / 4).sum(-1, keepdims=True)
        return {
            "matches": matches,
            "match_cues": np.dstack([peaks[..., 5:], (agreement - 1) / 3]).astype(np.float32),
            "cues": np.hstack([sights.cues, *cues, self._cues[point]]).astype(np.float32),
        }


def _back_projection(to_px: np.ndarray) -> np.ndarray:
    """[n, 3, 2]: the shortest step in the world for a step in the image."""
    across, down = to_px[:, 0], to_px[:, 1]
    aa, ad, dd = (dots(a, b)[:, None] for a, b in ((across, across), (across, down), (down, down)))
    return np.dstack([dd * across - ad * down, aa * down - ad * across]) / (aa * dd - ad**2 + 1e-12)[..., None]


def _outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None]).reshape(-1, 9)


def _middle(images: np.ndarray) -> np.ndarray:
    first = (images.shape[-1] - SHIFTS) // 2
    return np.ascontiguousarray(images[..., first : first + SHIFTS, first : first + SHIFTS])


def _standardized(images: np.ndarray, noise: float) -> np.ndarray:
    flat = images.reshape(*images.shape[:-2], SHIFTS * SHIFTS)
    flat = flat - np.einsum("...i->...", flat)[..., None] / flat.shape[-1]
    return (flat / np.sqrt(dots(flat, flat)[..., None] / flat.shape[-1] + noise**2)).reshape(images.shape)
