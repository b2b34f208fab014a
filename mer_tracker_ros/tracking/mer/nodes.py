"""Lifting. A node is what one view shows at one point: the feature networks' inputs, and its place in 3D.

Offsets that the networks see are in the world's axes, in units of what a pixel covers at the point.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.rigid import affine_of, row_of
from mer_tracker_ros.halves import Halves
from mer_tracker_ros.jit import inlined, kernel, lean
from mer_tracker_ros.lanes import LANES, counting, if_greater, load, multiply_add, spread, store, total
from mer_tracker_ros.sync.measurements import SLICES_PER_S
from mer_tracker_ros.tracking.matching.matcher import NO_BLUR, Warp, warped
from mer_tracker_ros.tracking.mer.looks import FIRST, LATEST, LOOK_CUES, choose_look
from mer_tracker_ros.tracking.mer.patches import (
    CUT,
    EVENT_SPACING_PX,
    LEVELS,
    PATCH,
    PEAK_CUES,
    PEAKS,
    SCALES,
    SCORES,
    SHIFTS,
    SPACINGS_PX,
    SPARE,
    TEMPLATE,
    TEMPLATE_LANES,
    WARPED,
    Scratch,
    cut_patch,
    cut_voxels,
    measure_windows,
    new_scratch,
    score_shifts,
    warp_look,
)
from mer_tracker_ros.tracking.mer.sightings import BINS, View
from mer_tracker_ros.tracking.mer.sights import VIEW_CUES, Sight, world_steps

POINT_CUES = 25
NODE_CUES, MATCH_CUES = VIEW_CUES + 2 * LOOK_CUES + POINT_CUES, PEAK_CUES + 1
_GREY_NOISE, _EVENT_NOISE = 1.0, 0.3
_MOST_EVENTS = 128 * EVENT_SPACING_PX  # in a voxel
_VOXEL_SHADES = np.arcsinh(np.arange(-_MOST_EVENTS, _MOST_EVENTS, dtype=np.float32) / 3)


class Riders(NamedTuple):
    """A row for each point."""

    page: np.ndarray  # of the album
    axes: np.ndarray  # [3, 4], from its own axes to the world's
    normal: np.ndarray
    pixel_m: np.ndarray
    cues: np.ndarray


class Inputs(NamedTuple):
    """Of a feature network."""

    pictures: np.ndarray
    matches: np.ndarray  # an offset and its information matrix, 3 + 9 numbers. The last match is the depth image's.
    match_cues: np.ndarray
    cues: np.ndarray


def input_shapes(kind: str) -> dict[str, tuple[int, ...]]:
    planes, matches = ((SCALES, 4), 2 * SCALES) if kind == "frames" else ((BINS + 2,), 2)
    shapes = (*planes, SHIFTS, SHIFTS), (matches + 1, 12), (matches, MATCH_CUES), (NODE_CUES,)
    return dict(zip(Inputs._fields, shapes, strict=True))


class Nodes(NamedTuple):
    """All of one kind, frames or events, in the order of their views."""

    point: np.ndarray
    view: np.ndarray
    inputs: dict[str, np.ndarray]
    patches: np.ndarray  # that were cut from frames


def lift(
    kind: str, views: tuple[View, ...], sights: np.ndarray, looks: np.ndarray, riders: Riders, halves: Halves
) -> Nodes:
    view, point = np.nonzero(sights["has_node"] & [[one.is_events == (kind == "events")] for one in views])
    view, point = view.copy(), point.copy()  # contiguous
    inputs = {name: np.empty((len(point), *shape), np.float32) for name, shape in input_shapes(kind).items()}
    patches = np.empty((len(point) * (kind == "frames"), SCALES, LANES, LANES), np.uint8)

    def lift_rows(first: int, end: int) -> None:
        for k, rows in runs_of(view, first, end):
            images, own = views[k].images, point[rows]
            shared = views[k].stream, own, sights[k], looks, riders, Inputs(*(array[rows] for array in inputs.values()))
            if kind == "frames":
                _lift_frames(cut_patches(images[:3], own, sights[k], patches[rows]), *shared, new_scratch())
            else:
                flow_px = sights["flow_px_per_s"][k, own] / SLICES_PER_S
                _lift_events(cut_voxels(images, sights["uv"][k, own], flow_px), *shared, new_scratch())

    halves.run(lift_rows, len(point))
    return Nodes(point, view, inputs, patches)


def runs_of(view: np.ndarray, first: int = 0, end: int | None = None) -> list[tuple[int, slice]]:
    """Each view that has nodes among these rows, and which those are."""
    edges = [first, *(first + np.bincount(view[first:end]).cumsum()).tolist()]
    return [(k, slice(a, b)) for k, (a, b) in enumerate(pairwise(edges)) if b > a]


@kernel
def cut_patches(levels: tuple[np.ndarray, ...], points: np.ndarray, sights: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Fills and returns [points, SCALES, LANES, LANES], from a pyramid's first three levels."""
    patch, flat = np.zeros(LANES * LANES, np.float32), out.reshape(len(points), SCALES, LANES * LANES)
    for scale in range(SCALES):
        level = levels[LEVELS[scale]]
        for n, point in enumerate(points):
            cut_patch(level, scale, (sights[point].uv[0], sights[point].uv[1]), patch)
            for k in range(LANES * LANES):
                flat[n, scale, k] = np.int32(patch[k] + np.float32(0.5))
    return out


@lean
def _lift_frames(
    patches: np.ndarray,
    stream: int,
    points: np.ndarray,
    sights: np.ndarray,
    looks: np.ndarray,
    riders: Riders,
    out: Inputs,
    scratch: Scratch,
) -> None:
    """Each scale's pictures are the patch, the first look, and the patch's correlation with each look."""
    shifts_px = scratch[PEAKS]
    for n, point in enumerate(points):
        sight, own = sights[point], looks[riders.page[point]]
        blur_u, blur_v = sight.flow_px_per_s[0] * sight.exposure_s, sight.flow_px_per_s[1] * sight.exposure_s
        chosen = _begin(sight, stream, own, riders, point, out.cues[n])
        for scale, spacing_px in enumerate(SPACINGS_PX):
            pictures = out.pictures[n, scale]
            for at in range(0, LANES * LANES, LANES):
                store(scratch[CUT], at, load(patches[n, scale], at))
            measure_windows(scratch, _GREY_NOISE)
            _show(scratch[CUT], PATCH, LANES, pictures[0])
            for age, (which, warp) in enumerate(chosen):
                look = own[age, which]
                # A look that is blurred already needs only the rest.
                rest = math.sqrt(max(1 - look.blur_px**2 / (blur_u**2 + blur_v**2 + 1e-12), 0.0))
                centre, blur = (look.centre_px[0], look.centre_px[1]), (blur_u * rest, blur_v * rest)
                warp_look(look.patches, centre, warp, blur, spacing_px, scratch[WARPED])
                if age == FIRST:
                    _show(scratch[WARPED], TEMPLATE, TEMPLATE, pictures[1])
                k = 2 * scale + age
                peak = score_shifts(scratch, _GREY_NOISE, out.match_cues[n, k])
                _keep_scores(scratch, pictures[2 + age])
                _lift_peak(peak, spacing_px, sight, riders.pixel_m[point], shifts_px[2 * k :], out.matches[n, k])
        _end(sight, shifts_px, out.matches[n, -1], out.match_cues[n])


@lean
def _lift_events(
    voxels: np.ndarray,
    stream: int,
    points: np.ndarray,
    sights: np.ndarray,
    looks: np.ndarray,
    riders: Riders,
    out: Inputs,
    scratch: Scratch,
) -> None:
    """The pictures are the bins, and their sum's correlation with the events that each look would fire."""
    shifts_px, spacing_px = scratch[PEAKS], float(EVENT_SPACING_PX)
    before, after, first = scratch[WARPED], scratch[SPARE], (PATCH - SHIFTS) // 2
    for n, point in enumerate(points):
        sight, own = sights[point], looks[riders.page[point]]
        scratch[CUT].fill(0)
        for age in range(BINS):
            for j in range(PATCH):
                for i in range(PATCH):
                    scratch[CUT, j * LANES + i] += voxels[n, age, j, i]
            for j in range(SHIFTS):
                for i in range(SHIFTS):
                    out.pictures[n, age, j, i] = _VOXEL_SHADES[voxels[n, age, first + j, first + i] + _MOST_EVENTS]
        measure_windows(scratch, _EVENT_NOISE)
        flow_u, flow_v = sight.flow_px_per_s[0], sight.flow_px_per_s[1]
        half_step = spacing_px / 2 / (math.sqrt(flow_u**2 + flow_v**2) + 1e-9)
        for age, (which, warp) in enumerate(_begin(sight, stream, own, riders, point, out.cues[n])):
            look, (du, dv) = own[age, which], warped(warp, half_step * flow_u, half_step * flow_v)
            warp_look(look.patches, (look.centre_px[0] - du, look.centre_px[1] - dv), warp, NO_BLUR, spacing_px, before)
            warp_look(look.patches, (look.centre_px[0] + du, look.centre_px[1] + dv), warp, NO_BLUR, spacing_px, after)
            for at in range(0, TEMPLATE_LANES, LANES):
                # 30 log((before + 8) / (after + 8)), by a Padé approximant of artanh.
                z = (load(before, at) - load(after, at)) / (load(before, at) + load(after, at) + 16)
                store(before, at, z * (900 - z * z * 240) / (15 - z * z * 9))
            peak = score_shifts(scratch, _EVENT_NOISE, out.match_cues[n, age])
            _keep_scores(scratch, out.pictures[n, BINS + age])
            _lift_peak(peak, spacing_px, sight, riders.pixel_m[point], shifts_px[2 * age :], out.matches[n, age])
        _end(sight, shifts_px, out.matches[n, -1], out.match_cues[n])


@lean
def _begin(
    sight: Sight, stream: int, looks: np.ndarray, riders: Riders, point: int, cues: np.ndarray
) -> tuple[tuple[int, Warp], tuple[int, Warp]]:
    """Fills a node's cues, and chooses among the point's first looks and among its latest."""
    for k in range(VIEW_CUES):
        cues[k] = sight.cues[k]
    for k in range(POINT_CUES):
        cues[NODE_CUES - POINT_CUES + k] = riders.cues[point, k]
    axes, normal = affine_of(riders.axes[point]), row_of(riders.normal, point)
    first = choose_look(looks[FIRST], sight, stream, axes, normal, cues[VIEW_CUES:])
    return first, choose_look(looks[LATEST], sight, stream, axes, normal, cues[VIEW_CUES + LOOK_CUES :])


@inlined
def _show(cells: np.ndarray, side: int, stride: int, picture: np.ndarray) -> None:
    """The middle of a square, with a mean of zero and a deviation of about one."""
    first, plain, squares = (side - SHIFTS) // 2 * (stride + 1), spread(0), spread(0)
    level = cells[first]
    for j in range(SHIFTS):
        row = if_greater(SHIFTS, counting(), load(cells, first + j * stride) - level, 0)
        plain, squares = plain + row, multiply_add(row, row, squares)
    mean = total(plain) / SHIFTS**2
    gain = np.float32(1 / math.sqrt(total(squares) / SHIFTS**2 - mean**2 + (3 * _GREY_NOISE) ** 2))
    for j in range(SHIFTS):
        for i in range(SHIFTS):
            picture[j, i] = (cells[np.uint64(first + j * stride + i)] - np.float32(level + mean)) * gain


@inlined
def _keep_scores(scratch: Scratch, picture: np.ndarray) -> None:
    for j in range(SHIFTS):
        for i in range(SHIFTS):
            picture[j, i] = scratch[SCORES, j * LANES + i] * np.float32(2)


@lean
def _lift_peak(
    peak: tuple[float, ...], spacing_px: float, sight: Sight, pixel_m: float, shift_px: np.ndarray, match: np.ndarray
) -> None:
    (u, v, uu, uv, vv), (across, down), to_px = peak, world_steps(sight), sight.to_px
    shift_px[0], shift_px[1], gain = u * spacing_px, v * spacing_px, 4 * (pixel_m / spacing_px) ** 2
    for i in range(3):
        match[i] = (across[i] * u + down[i] * v) * (spacing_px / pixel_m)
        with_u, with_v = gain * (uu * to_px[0, i] + uv * to_px[1, i]), gain * (uv * to_px[0, i] + vv * to_px[1, i])
        for j in range(3):
            match[3 + 3 * i + j] = with_u * to_px[0, j] + with_v * to_px[1, j]


@lean
def _end(sight: Sight, shifts_px: np.ndarray, depth_match: np.ndarray, match_cues: np.ndarray) -> None:
    """Adds the depth image's match, and how many of the others agree with each."""
    has_gap = math.isfinite(sight.gap_px)
    for i in range(3):
        depth_match[i] = -sight.toward[i] * sight.gap_px if has_gap else 0.0
        for j in range(3):
            depth_match[3 + 3 * i + j] = 0.3 * sight.toward[i] * sight.toward[j] * has_gap
    for a in range(len(match_cues)):
        match_cues[a, PEAK_CUES] = 0
        for b in range(a):
            apart2 = (shifts_px[2 * a] - shifts_px[2 * b]) ** 2 + (shifts_px[2 * a + 1] - shifts_px[2 * b + 1]) ** 2
            agreement = math.exp(np.float32(max(-apart2 / 4, -30))) / 3
            match_cues[a, PEAK_CUES] += agreement
            match_cues[b, PEAK_CUES] += agreement
