import cv2
import numpy as np
import pytest

from mer_tracker_ros.tracking.matching.event_images import slice_picture
from mer_tracker_ros.tracking.matching.matcher import NO_BLUR, NO_WARP, match_patch, new_scratch
from mer_tracker_ros.tracking.matching.solver import ROW, fit_motion
from mer_tracker_ros.tracking.model.surface import heights_above, hull_surface
from mer_tracker_ros.tracking.model.visibility import entry_distance


def texture(seed):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(80, 80)), (0, 0), 1.5)
    return (128 + 40 * noise / noise.std()).clip(0, 255).astype(np.uint8)


def test_finds_a_warped_patch_to_a_fraction_of_a_pixel():
    rng, errors = np.random.default_rng(0), []
    for seed in range(60):
        key, shift, warp = texture(seed), rng.uniform(-4, 4, 2), np.eye(2) + rng.uniform(-0.25, 0.25, (2, 2))
        key_from_image = np.column_stack([warp, 40 - warp @ (40 + shift)])
        image = cv2.warpAffine(key, key_from_image, (80, 80), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
        dimmer = (image * 0.6 + 20).astype(np.uint8)
        match = match_patch(key, (40.0, 40.0), tuple(warp.flat), NO_BLUR, dimmer, (40.3, 39.6), 6, 1.0, new_scratch())
        errors.append(np.hypot(40.3 + match.du - 40 - shift[0], 39.6 + match.dv - 40 - shift[1]))
    assert np.median(errors) < 0.1
    assert max(errors) < 0.5


def test_blurring_the_key_matches_a_blurred_frame_better():
    key = texture(1)
    blurred = cv2.blur(key, (9, 1))
    plain, smeared = (
        match_patch(key, (40.0, 40.0), NO_WARP, blur, blurred, (40.0, 40.0), 4, 1.0, new_scratch()).score
        for blur in (NO_BLUR, (9.0, 0.0))
    )
    assert smeared > 0.98 > 0.95 > plain


def test_an_edge_is_uncertain_along_itself():
    edge = cv2.GaussianBlur(np.where(np.arange(80) < 40, 50, 200).astype(np.uint8)[None].repeat(80, 0), (0, 0), 1)
    match = match_patch(edge, (40.0, 40.0), NO_WARP, NO_BLUR, edge, (42.0, 40.0), 5, 1.0, new_scratch())
    assert match.du == pytest.approx(-2, abs=0.1)
    assert match.cov_vv > 20 * match.cov_uu


@pytest.mark.parametrize("wild", [np.nan, np.inf, -1e9, -3.0, 0.0, 79.0, 1e9])
def test_nothing_is_matched_outside_the_image(wild):
    key, scratch = texture(2), new_scratch()
    assert match_patch(key, (wild, 40.0), NO_WARP, NO_BLUR, key, (40.0, 40.0), 12, 1.0, scratch).score < 0
    assert match_patch(key, (40.0, 40.0), NO_WARP, NO_BLUR, key, (40.0, wild), 12, 1.0, scratch).score < 0


@pytest.mark.parametrize("seed", range(10))
def test_the_fit_survives_a_third_of_wrong_matches_far_from_its_prior(seed):
    rng = np.random.default_rng(seed)
    rows, change = rng.normal(size=(90, 2, ROW)), np.concatenate([rng.normal(size=6) * 5, np.zeros(6)])
    rows[..., -1] = rows[..., :-1] @ change + rng.normal(size=(90, 2)) * 0.5
    rows[:30, :, -1] = rng.uniform(-40, 40, (30, 2))
    fit = fit_motion(rows, np.eye(12) * 100, np.zeros(12), 1e6)
    np.testing.assert_allclose(fit.change, change, atol=0.25)
    assert 58 <= fit.inliers <= 63


@pytest.mark.parametrize("search_px", range(2, 13))
def test_each_search_finds_a_shift_at_its_edge_and_refuses_one_past_it(search_px):
    key, scratch = texture(search_px), new_scratch()
    for du, dv in [(1, 1), (-1, 1), (1, -1), (-1, -1)]:
        near, far = (
            match_patch(
                key, (40.0, 40.0), NO_WARP, NO_BLUR, key, (40.0 - du * px, 40.0 - dv * px), search_px, 1.0, scratch
            )
            for px in (search_px - 1, search_px)
        )
        assert (near.du, near.dv) == pytest.approx((du * (search_px - 1), dv * (search_px - 1)), abs=0.2)
        assert near.score > 0.98 > far.score


@pytest.mark.parametrize("seed", range(20))
def test_a_picture_of_events_is_their_clipped_count_smoothed(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(3, 30), rng.integers(3, 200)
    older, counts = rng.integers(0, 256, (height, width)), rng.integers(-9, 10, (height, width))
    left, top = rng.integers(1, width - 1), rng.integers(1, height - 1)
    box = left, top, width - 1 - left, height - 1 - top
    picture = slice_picture((older + counts).astype(np.uint8), older.astype(np.uint8), *box)
    smoothed = cv2.filter2D(counts.clip(-4, 4).astype(float), -1, np.outer([1, 2, 1], [1, 2, 1]))
    np.testing.assert_array_equal(picture, 128 + smoothed[top:-1, left:-1])


@pytest.mark.parametrize("seed", range(5))
def test_rays_enter_a_hull_where_its_faces_say(seed):
    rng = np.random.default_rng(seed)
    surface = hull_surface(rng.normal(0, 0.1, (60, 3)), np.zeros(60), 0.002)
    steps, hits = np.linspace(0, 2, 4001), 0
    for origin, aim in zip(rng.normal(0, 2, (30, 3)), rng.normal(0, 0.15, (30, 3)), strict=True):
        is_inside = heights_above(surface, origin + steps[:, None] * (aim - origin)) < 0
        entry = entry_distance(surface.planes, 0, len(surface.planes), tuple(origin), tuple(aim - origin), 0.0)
        assert entry == pytest.approx(steps[is_inside].min(initial=np.inf), abs=1e-3)
        hits += is_inside.any()
    assert 5 < hits < 30
