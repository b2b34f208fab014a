"""Chooses points when there are no queries: on moving things, with a quarter of the budget for the still world."""

from collections.abc import Iterator

import numpy as np

from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.tracking.finding.lifting import Lifted, Snapshot
from mer_tracker_ros.tracking.finding.prospecting import find_anywhere
from mer_tracker_ros.tracking.fusion.parts import PartTable, Points, new_points
from mer_tracker_ros.tracking.model.columns import picked
from mer_tracker_ros.tracking.model.motion import Motion
from mer_tracker_ros.tracking.model.points import spaced_out, to_world
from mer_tracker_ros.tracking.model.scene import surface_of

_KNOWN_PX, _TRUSTED, _SPACING_PX = 2.5, 0.65, 6.0
_MAX_DOUBT, _GIVE_UP_DOUBT = 0.45, 0.75
_STILL_EVERY_NS = 2 * NS_PER_S


class Seeder:
    def __init__(self, max_points: int, free_ids: Iterator[int]) -> None:
        self._max_points, self._max_still, self._free_ids = max_points, -(-max_points // 4), free_ids
        self._next_still_ns = 0

    def wants_still_points(self, table: PartTable, t_ns: int) -> bool:
        return t_ns >= self._next_still_ns and self._still_room(table) > self._max_still / 2

    def still_points(self, table: PartTable, snapshot: Snapshot, motion: Motion) -> Points:
        self._next_still_ns, room = snapshot.t_ns + _STILL_EVERY_NS, self._still_room(table)
        found = find_anywhere(snapshot, table.positions(motion), room)
        evenly = np.linspace(0, len(found.xyz) - 1, min(room, len(found.xyz))).round().astype(int)
        return self._tracks(snapshot.t_ns, picked(found, evenly))

    def top_up(self, table: PartTable, t_ns: int, motion: Motion) -> None:
        """Ends the tracks that have slipped, and starts others on moving surfels whose place has become well known."""
        points, parts = table.points, table.parts
        points.is_track[(parts.doubt > _GIVE_UP_DOUBT)[points.part]] = False
        resting = np.flatnonzero(points.is_track & parts.resting[points.part])
        spare = resting[np.argsort(-points.born_ns[resting], kind="stable")][self._max_still :][::-1]
        if (room := self._room(table)) + len(spare) <= 0:
            return
        offers = []
        for part in np.flatnonzero(table.whole_parts() & ~parts.resting & (parts.doubt < _MAX_DOUBT)).tolist():
            surface, pixel_m = surface_of(table.scene, part), parts.pixel_m[part]
            good = np.flatnonzero((surface.sigma_m < _KNOWN_PX * pixel_m) & (surface.trust > _TRUSTED))
            taken = points.local[points.is_track & (points.part == part)]
            good = good[spaced_out(surface.xyz[good], taken, _SPACING_PX * pixel_m)]
            offers += [(len(taken) + rank, part, surfel) for rank, surfel in enumerate(good.tolist())]
        # The parts with the fewest tracks come first, and things that have stopped make way.
        chosen = np.array(sorted(offers)[: room + len(spare)], np.int64).reshape(-1, 3)
        points.is_track[spare[: max(len(chosen) - room, 0)]] = False
        for part in np.unique(chosen[:, 1]).tolist():
            surface, surfels = surface_of(table.scene, part), chosen[chosen[:, 1] == part, 2]
            found = Lifted(to_world(motion.mean[part], surface.xyz[surfels]), surface.sigma_m[surfels] / 2)
            table.attach(table.add_points(self._tracks(t_ns, found)), part, motion.mean[part])

    def _room(self, table: PartTable) -> int:
        return self._max_points - int(table.points.is_track.sum())

    def _still_room(self, table: PartTable) -> int:
        resting = table.points.is_track & table.parts.resting[table.points.part]
        return min(self._room(table), self._max_still - int(resting.sum()))

    def _tracks(self, t_ns: int, found: Lifted) -> Points:
        return new_points(t_ns, *found, np.fromiter(self._free_ids, np.int64, len(found.xyz)))
