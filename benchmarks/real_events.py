"""The 2D mode on real events, beside dv-processing's trackers: python benchmarks/real_events.py SLIDER_DEPTH

SLIDER_DEPTH is that recording of the Event-Camera Dataset, as text. Needs `pip install dv-processing`.
"""

import itertools
import sys
import time
from collections import defaultdict
from datetime import timedelta

import cv2
import dv_processing as dv
import numpy as np

from mer_tracker_ros import Config, Events, Frame, Query, Tracker
from mer_tracker_ros.evaluation.slider import SliderWindow

STARTS_S = (0.19, 1.15, 1.95)
THEIRS = {"EventCombinedLKTracker": "both", "EventFeatureLKTracker": "events", "MeanShiftTracker": "events"}
RATE_HZ, CORNERS, POINTS = 150, 64, 100


def columns_of(events):
    return events.t_ns, events.x, events.y, events.polarity


def in_batches(window):
    """Every tracker gets the same messages: the frames, and the events once a tick."""
    held, due_ns = [], 0
    for message in window.messages:
        if not isinstance(message, Events):
            yield message
            continue
        held.append(columns_of(message))
        if message.t_ns[-1] >= due_ns:
            yield Events(message.camera, *map(np.concatenate, zip(*held, strict=True)))
            held, due_ns = [], (int(message.t_ns[-1]) * RATE_HZ // 10**9 + 1) * 10**9 // RATE_HZ


def ours(window, starts, **settings):
    """Tracks by id, as rows of time and pixel, and the CPU seconds per row."""
    queries = [Query(id_, int(t_ns), (u, v), window.rig.names[0]) for id_, (t_ns, u, v) in starts.items()]
    tracker = Tracker(window.rig, Config(rate=RATE_HZ, **settings), queries)
    tracker.warm_up()
    messages, began = list(in_batches(window)), time.process_time()
    ticks = [tick for message in messages for tick in tracker.push(message)]
    spent_s, tracks = time.process_time() - began, defaultdict(list)
    for tick in ticks:
        for id_, uv in zip(tick.ids.tolist(), tick.position.tolist(), strict=True):
            tracks[id_].append((tick.t_ns, *uv))
    cost_s = spent_s / max(sum(map(len, tracks.values())), 1)
    return {id_: np.array([starts[id_], *rows]) for id_, rows in tracks.items()}, cost_s


def theirs(window, name):
    """They cannot be given points, so these are the ones that they chose in their first 0.1 s."""
    size, inputs = (window.rig.cameras[0].width, window.rig.cameras[0].height), []
    if name == "MeanShiftTracker":
        tracker = dv.features.MeanShiftTracker(size, 7, timedelta(milliseconds=50))
    else:
        tracker = getattr(dv.features, name).RegularTracker(size)
    if name == "EventFeatureLKTracker":
        tracker.setFramerate(RATE_HZ)
    tracker.setMaxTracks(POINTS)
    for message in in_batches(window):
        if isinstance(message, Events):
            inputs.append(dv.EventStore())
            for t_ns, x, y, on in zip(*(column.tolist() for column in columns_of(message)), strict=True):
                inputs[-1].push_back(t_ns // 1000, x, y, bool(on))
        elif isinstance(message, Frame) and name == "EventCombinedLKTracker":
            inputs.append(dv.Frame(message.t_ns // 1000, message.image))
    began, results = time.process_time(), []
    for entry in inputs:
        tracker.accept(entry)
        while (result := tracker.runTracking()) is not None:
            results.append(result)
            if name == "MeanShiftTracker":
                break
    spent_s, tracks = time.process_time() - began, defaultdict(list)
    for result in results:
        for point in result.keypoints:
            tracks[point.class_id].append((1000 * result.timestamp, *point.pt))
    updates, tracks = sum(map(len, tracks.values())), {id_: np.array(rows) for id_, rows in tracks.items()}
    tracks = {id_: rows[rows[:, 0] >= window.start_ns - 1000] for id_, rows in tracks.items()}
    early = {id_: rows for id_, rows in tracks.items() if len(rows) and rows[0, 0] < window.start_ns + 1e8}
    return early, spent_s / updates


def learned_ticks_per_s(window):
    """By the wall clock, until the first of the points has left the image."""
    corners = [uv for uv in window.corners(4 * CORNERS).tolist() if uv[0] > 70][:CORNERS]
    queries = [Query(id_, window.start_ns, tuple(uv), window.rig.names[0]) for id_, uv in enumerate(corners)]
    tracker = Tracker(window.rig, Config(rate=RATE_HZ, matcher="blinktrack"), queries)
    tracker.warm_up()
    times_s = [
        time.perf_counter()
        for tick in tracker.run(window.messages)
        if len(tick.ids) == CORNERS and tick.position.min() > 0
    ]
    return (len(times_s) - 1) / (times_s[-1] - times_s[0])


def main():
    cv2.setNumThreads(1)
    rates = [learned_ticks_per_s(SliderWindow(sys.argv[1], start_s)) for start_s in STARTS_S]
    print(f"blinktrack, {CORNERS} points: {', '.join(f'{rate:.0f}' for rate in rates)} ticks a second", flush=True)
    scores, costs_s = defaultdict(list), defaultdict(list)

    def note(label, window, tracks, cost_s):
        scores[label].append([window.score(track) for track in tracks.values() if window.stays_in_view(track[0, 1:])])
        costs_s[label].append(cost_s)

    for start_s in STARTS_S:
        window = SliderWindow(sys.argv[1], start_s)
        corners = {id_: (window.start_ns, u, v) for id_, (u, v) in enumerate(window.corners(CORNERS).tolist())}
        note(
            "OpenCV's KLT, at frame times",
            window,
            {id_: window.lucas_kanade(at[1:]) for id_, at in corners.items()},
            np.nan,
        )
        for matcher, follow in itertools.product(("classic", "blinktrack"), ("both", "events")):
            note(f"{matcher}, {follow}", window, *ours(window, corners, matcher=matcher, follow=follow))
        for name, follow in THEIRS.items():
            tracks, cost_s = theirs(window, name)
            note(name, window, tracks, cost_s)
            starts = {id_: tuple(track[0]) for id_, track in tracks.items()}
            note(f"default, {follow}, on the points of {name}", window, *ours(window, starts, follow=follow))
    print(
        "| Tracker | Tracks | Lasted, % | Scatter, px (by second) | From the start, px | Depth, m | CPU µs per update |"
    )
    for label, by_second in scores.items():
        lasted, error_px, depth_m, scatter_px = np.array(list(itertools.chain(*by_second))).T
        each = ", ".join(f"{np.median([score.scatter_px for score in second]):.2f}" for second in by_second if second)
        low_m, high_m = np.percentile(depth_m[lasted > 0], [10, 90])
        print(
            f"| {label} | {len(lasted)} | {100 * lasted.mean():.0f} | {np.median(scatter_px):.2f} ({each}) "
            f"| {np.median(error_px):.2f} | {low_m:.1f} to {high_m:.1f} "
            f"| {1e6 * np.median(costs_s[label]):.1f} ({', '.join(f'{1e6 * cost:.1f}' for cost in costs_s[label])}) |"
        )


if __name__ == "__main__":
    main()
