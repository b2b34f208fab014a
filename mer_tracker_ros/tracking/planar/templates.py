"""Each point's position, from a frame against crops of how the point looked."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.geometry.matrices import eliminate
from mer_tracker_ros.jit import lean
from mer_tracker_ros.lanes import LANES, load, multiply_add, spread, total
from mer_tracker_ros.tracking.matching.matcher import (
    NO_BLUR,
    NO_WARP,
    PATCH,
    Match,
    Pixel,
    Scratch,
    Warp,
    match_patch,
    missing_blur,
    normalize_patch,
    sample_patch,
    warped,
)
from mer_tracker_ros.tracking.planar.event_flow import record_match
from mer_tracker_ros.tracking.planar.fusion import PLACE

_LEVELS = 4
ANCHOR = _LEVELS  # the slot after the latest crop of each level: full resolution, renewed as rarely as possible
LOG_ANCHOR = ANCHOR + 1  # the anchor's logarithm, which is what events see
_LOG_GREY = np.interp(np.log(np.arange(256) + 10.0), np.log([10, 265]), [0, 255]).round().astype(np.uint8)
_CROP = 21
_FINE_SEARCH_PX, _WIDE_SEARCH_PX = 4, 8
_WIDE_SLACK = 0.1  # a wider patch holds more background
_FLOOR_PX = 0.1
_MAX_WARP = 0.35  # past this the anchor is taken anew
_WARP_STIFFNESS = 3.0
_SLOW_DECLINE = 0.01  # of the anchor's score per frame: a changing surface, where an occluder is quicker


class Scores(NamedTuple):
    """Correlations that a kind of picture can reach."""

    usable: float
    good: float
    slack: float  # how far under a point's own usual score a match may fall


FRAME_SCORES, EVENT_SCORES = Scores(0.6, 0.87, 0.18), Scores(0.55, 0.8, 0.4)


class Templates(NamedTuple):
    crops: np.ndarray  # uint8 [N, slots, _CROP, _CROP]
    centres: np.ndarray  # [N, slots, 2], the point within each crop
    warp: np.ndarray  # [N, 4], anchor pixels per image pixel
    blur: np.ndarray  # [N, 2], that the anchor has
    score: np.ndarray  # [N], the anchor's latest; zero until there is one
    width_index: np.ndarray  # [N], of the slices that the point's events are matched in


def new_templates(count: int) -> Templates:
    crops, centres = np.zeros((count, LOG_ANCHOR + 1, _CROP, _CROP), np.uint8), np.zeros((count, ANCHOR + 1, 2))
    return Templates(crops, centres, np.zeros((count, 4)), np.zeros((count, 2)), np.zeros(count), np.zeros(count, int))


@lean
def _take(templates: Templates, n: int, pyramid: tuple[np.ndarray, ...], at: Pixel, blur: Pixel, anchor: bool) -> None:
    for slot in range(_LEVELS + anchor):
        image, scale = pyramid[slot % _LEVELS], 0.5 ** (slot % _LEVELS)
        left, top = int(at[0] * scale + 0.5) - _CROP // 2, int(at[1] * scale + 0.5) - _CROP // 2
        templates.centres[n, slot, 0], templates.centres[n, slot, 1] = at[0] * scale - left, at[1] * scale - top
        crop = templates.crops[n, slot]
        for y in range(_CROP):
            row = np.uint64(min(max(top + y, 0), image.shape[0] - 1))
            for x in range(_CROP):
                crop[y, x] = image[row, np.uint64(min(max(left + x, 0), image.shape[1] - 1))]
    if anchor:
        for y in range(_CROP):
            for x in range(_CROP):
                templates.crops[n, LOG_ANCHOR, y, x] = _LOG_GREY[templates.crops[n, ANCHOR, y, x]]
        templates.warp[n, 0], templates.warp[n, 1], templates.warp[n, 2], templates.warp[n, 3] = NO_WARP
        templates.blur[n, 0], templates.blur[n, 1] = blur
        templates.score[n] = 0.97


@lean
def take_missing(templates: Templates, pyramid: tuple[np.ndarray, ...], states: np.ndarray, exposure_s: float) -> None:
    """First crops, for the points that have none and lie in the image."""
    for n in range(len(states)):
        u, v, rate_u, rate_v = states[n].mean
        if templates.score[n] == 0 and 0 <= u < pyramid[0].shape[1] and 0 <= v < pyramid[0].shape[0]:
            _take(templates, n, pyramid, (u, v), (rate_u * exposure_s, rate_v * exposure_s), True)


@lean
def _follow(
    templates: Templates,
    n: int,
    pyramid: tuple[np.ndarray, ...],
    at: Pixel,
    top_level: int,
    usable: float,
    scratch: Scratch,
) -> tuple[Pixel, float]:
    """Coarse to fine against the latest crops: the position, and its score, which the wider levels must back."""
    search_px, score = _WIDE_SEARCH_PX if top_level > 1 else _FINE_SEARCH_PX, 0.0
    for level in range(top_level, -1, -1):
        centre, size = (templates.centres[n, level, 0], templates.centres[n, level, 1]), 2.0**level
        pixel = at[0] / size, at[1] / size
        match = match_patch(
            templates.crops[n, level], centre, NO_WARP, NO_BLUR, pyramid[level], pixel, search_px, 1.0, scratch
        )
        score = min(match.score, 1.0 if level == top_level or score < 0 else score + _WIDE_SLACK)
        if score > usable - 0.15:
            at, search_px = (at[0] + match.du * size, at[1] + match.dv * size), _FINE_SEARCH_PX
    return at, score


WarpRoom = tuple[np.ndarray, np.ndarray]  # six patches, and a system of equations


def new_warp_room() -> WarpRoom:
    return np.empty((6, PATCH * PATCH), np.float32), np.empty((4, 5))


@lean
def _refined_warp(
    crop: np.ndarray, centre: Pixel, warp: Warp, blur: Pixel, image: np.ndarray, at: Pixel, room: WarpRoom
) -> Warp:
    """One damped Gauss-Newton step, as the surface turns and comes closer."""
    (patches, system), step = room, 0.05
    fits = sample_patch(image, at, NO_WARP, NO_BLUR, patches[4]) and sample_patch(crop, centre, warp, blur, patches[5])
    for k in range(4):
        nearby = (
            warp[0] + step * (k == 0),
            warp[1] + step * (k == 1),
            warp[2] + step * (k == 2),
            warp[3] + step * (k == 3),
        )
        fits = fits and sample_patch(crop, centre, nearby, blur, patches[k])
    if not fits:
        return warp
    for k in range(6):
        normalize_patch(patches[k])
    for i in range(4):
        for j in range(5):
            a, b, base, sums = patches[i], patches[j], patches[5], spread(0)
            for p in range(1, PATCH * PATCH, LANES):
                sums = multiply_add(load(a, p) - load(base, p), load(b, p) - load(base, p), sums)
            system[i, j] = total(sums) + (a[0] - base[0]) * (b[0] - base[0])
        system[i, i] += _WARP_STIFFNESS * step**2
    eliminate(system, 4, 5)
    return (
        warp[0] + step * system[0, 4],
        warp[1] + step * system[1, 4],
        warp[2] + step * system[2, 4],
        warp[3] + step * system[3, 4],
    )


@lean
def relocalize(
    templates: Templates,
    pyramid: tuple[np.ndarray, ...],
    exposure_s: float,
    scores: Scores,
    points: np.ndarray,
    prior: np.ndarray,
    evidence: np.ndarray,
    rows: tuple[int, int],
    scratch: Scratch,
    room: WarpRoom,
) -> None:
    """The latest crops find each point, and its anchor confirms it: that is what keeps it off an occluder."""
    for n in range(*rows):
        if templates.score[n] == 0:
            continue
        mean, in_sight = prior[n].mean, points[n].in_sight
        predicted, smear = (mean[0], mean[1]), (mean[2] * exposure_s, mean[3] * exposure_s)
        sigma_px = math.sqrt(prior[n].cov[0, 0] + prior[n].cov[1, 1])
        anchor, centre = (
            templates.crops[n, ANCHOR],
            (templates.centres[n, ANCHOR, 0], templates.centres[n, ANCHOR, 1]),
        )
        warp = templates.warp[n, 0], templates.warp[n, 1], templates.warp[n, 2], templates.warp[n, 3]
        blur = missing_blur(warped(warp, smear[0], smear[1]), (templates.blur[n, 0], templates.blur[n, 1]))
        expected = 1 - scores.slack - 2 * (1 - templates.score[n])
        at, best, best_score = predicted, Match(0.0, 0.0, 0.0, 0.0, 0.0, 0.0), 0.0
        for top_level in range(1, _LEVELS):
            if (best_score > scores.good and 2**top_level > sigma_px / 2) or 2**top_level > 2 + 2 * sigma_px:
                break
            found, latest_score = _follow(templates, n, pyramid, predicted, top_level, scores.usable, scratch)
            match = match_patch(anchor, centre, warp, blur, pyramid[0], found, 2, 1.0, scratch)
            score = min(match.score, latest_score + 0.05)
            far = (found[0] - predicted[0]) ** 2 + (found[1] - predicted[1]) ** 2 > (3 * sigma_px + 2) ** 2
            if score > max(best_score + 0.01, expected, scores.good if far or not in_sight else scores.usable):
                at, best, best_score = found, match, score
        if best_score == 0:
            continue
        record_match(evidence[n], PLACE, at[0], at[1], best, _FLOOR_PX, 1.0)
        at = at[0] + best.du, at[1] + best.dv
        warp = _refined_warp(anchor, centre, warp, blur, pyramid[0], at, room)
        templates.warp[n, 0], templates.warp[n, 1], templates.warp[n, 2], templates.warp[n, 3] = warp
        is_worn = best.score < scores.good and abs(templates.score[n] - best.score) < _SLOW_DECLINE
        is_bent = max(abs(warp[0] - 1), abs(warp[1]), abs(warp[2]), abs(warp[3] - 1)) > _MAX_WARP
        templates.score[n] = 0.75 * templates.score[n] + 0.25 * best.score
        _take(templates, n, pyramid, at, smear, is_worn or (is_bent and best.score > scores.good))
