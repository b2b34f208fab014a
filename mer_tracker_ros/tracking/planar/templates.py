"""Each point's position, from a frame against crops of how the point looked."""

import math
from typing import NamedTuple

import numpy as np

from mer_tracker_ros.jit import kernel
from mer_tracker_ros.tracking.matcher import Match, Pixel, Scratch, match_patch, new_scratch
from mer_tracker_ros.tracking.motion import Evidence, Motion
from mer_tracker_ros.tracking.planar.event_flow import NO_WARP, record_match

LEVELS = 4
_ANCHOR = LEVELS  # the slot after the latest crop of each level: full resolution, renewed as rarely as possible
_CROP = 15
_FINE_SEARCH_PX, _WIDE_SEARCH_PX = 4, 8
_MIN_SCORE, _GOOD_SCORE, _ANCHOR_SCORE = 0.7, 0.9, 0.85
_FLOOR_PX = 0.1


class Templates(NamedTuple):
    crops: np.ndarray  # uint8 [N, LEVELS + 1, _CROP, _CROP]
    centres: np.ndarray  # [N, LEVELS + 1, 2], the point within each crop
    taken: np.ndarray  # [N]


def new_templates(count: int) -> Templates:
    crops = np.zeros((count, LEVELS + 1, _CROP, _CROP), np.uint8)
    return Templates(crops, np.zeros((count, LEVELS + 1, 2)), np.zeros(count, np.bool_))


@kernel
def _take(templates: Templates, n: int, slot: int, image: np.ndarray, u: float, v: float) -> None:
    left, top = int(u + 0.5) - _CROP // 2, int(v + 0.5) - _CROP // 2
    templates.centres[n, slot, 0], templates.centres[n, slot, 1] = u - left, v - top
    for y in range(_CROP):
        row = min(max(top + y, 0), image.shape[0] - 1)
        for x in range(_CROP):
            templates.crops[n, slot, y, x] = image[row, min(max(left + x, 0), image.shape[1] - 1)]


@kernel
def take_missing(templates: Templates, pyramid: tuple[np.ndarray, ...], means: np.ndarray) -> None:
    """First crops, for the points that have none and lie in the image."""
    for n in range(len(means)):
        u, v = means[n, 0], means[n, 1]
        if not templates.taken[n] and 0 <= u < pyramid[0].shape[1] and 0 <= v < pyramid[0].shape[0]:
            templates.taken[n] = True
            for slot in range(LEVELS + 1):
                level = slot % LEVELS
                _take(templates, n, slot, pyramid[level], u / 2**level, v / 2**level)


@kernel
def _match(
    templates: Templates, n: int, slot: int, image: np.ndarray, at: Pixel, search_px: int, scratch: Scratch
) -> Match:
    centre, scale = (templates.centres[n, slot, 0], templates.centres[n, slot, 1]), 0.5 ** (slot % LEVELS)
    pixel = at[0] * scale, at[1] * scale
    return match_patch(templates.crops[n, slot], centre, NO_WARP, (0.0, 0.0), image, pixel, search_px, 1.0, scratch)


@kernel
def _descend(
    templates: Templates, n: int, pyramid: tuple[np.ndarray, ...], at: Pixel, top_level: int, scratch: Scratch
) -> tuple[Pixel, Match, float]:
    """Coarse to fine: where the last match started, that match, and its score together with its surroundings'."""
    search_px = _WIDE_SEARCH_PX if top_level else _FINE_SEARCH_PX
    for level in range(top_level, 0, -1):
        match = _match(templates, n, level, pyramid[level], at, search_px, scratch)
        if match.score > _MIN_SCORE:
            at, search_px = (at[0] + match.du * 2**level, at[1] + match.dv * 2**level), _FINE_SEARCH_PX
    match = _match(templates, n, 0, pyramid[0], at, search_px, scratch)
    around = _match(templates, n, 1, pyramid[1], (at[0] + match.du, at[1] + match.dv), 2, scratch)
    return at, match, match.score if around.score < 0 else (2 * match.score + around.score) / 3


@kernel
def relocalize(templates: Templates, pyramid: tuple[np.ndarray, ...], prior: Motion, evidence: Evidence) -> None:
    scratch = new_scratch()
    for n in range(len(prior.mean)):
        if not templates.taken[n]:
            continue
        predicted = prior.mean[n, 0], prior.mean[n, 1]
        sigma_px = math.sqrt(prior.cov[n, 0, 0] + prior.cov[n, 1, 1])
        at, match, score = _descend(templates, n, pyramid, predicted, 0, scratch)
        for top_level in range(1, LEVELS):
            if score > _GOOD_SCORE + (0.05 if sigma_px > 2 else 0) or (top_level > 1 and 2**top_level > 2 * sigma_px):
                break
            wide_at, wide_match, wide_score = _descend(templates, n, pyramid, predicted, top_level, scratch)
            if wide_score > max(score + 0.03, 0.8):
                at, match, score = wide_at, wide_match, wide_score
        if score < _MIN_SCORE:
            continue
        found = at[0] + match.du, at[1] + match.dv
        anchored = _match(templates, n, _ANCHOR, pyramid[0], found, 2, scratch)
        if anchored.score > _ANCHOR_SCORE:
            at, match = found, anchored
        record_match(evidence, n, at[0], at[1], match, _FLOOR_PX, 1.0)
        # A poor match may be an occluder's edge, which must not become the point's new look.
        if max(score, anchored.score) > 0.8:
            u, v = evidence.around[n, 0], evidence.around[n, 1]
            for slot in range(LEVELS + (anchored.score <= _ANCHOR_SCORE)):
                level = slot % LEVELS
                _take(templates, n, slot, pyramid[level], u / 2**level, v / 2**level)
