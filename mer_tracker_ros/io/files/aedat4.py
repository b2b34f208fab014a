"""iniVation's AEDAT4 files. Times are stored in microseconds."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import aedat
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.arrival import in_order_of_arrival
from mer_tracker_ros.io.bags.ros_images import convert_pixels
from mer_tracker_ros.io.files.decoded import EventArrays, event_batches
from mer_tracker_ros.io.source import FoundCamera, Span
from mer_tracker_ros.messages import NS_PER_S, Frame, Message, Transform
from mer_tracker_ros.rig import Camera, Rig

logger = logging.getLogger(__name__)

_NS_PER_US = 1000
_INTERLEAVING_NS = NS_PER_S  # the streams of one file lag each other by less than this


class Aedat4Source:
    def __init__(self, path: Path, span: Span) -> None:
        self._path = path
        self._has_warned = False
        self.transforms: list[Transform] = []
        with _reported(path):
            declared = aedat.Decoder(path).id_to_stream()
        # The library cannot seek, so the end is found by reading up to it.
        firsts_ns: dict[int, int] = {}
        last_ns = 0
        for packet in self._packets():
            begin_ns, end_ns = _extent_ns(packet)
            firsts_ns.setdefault(packet["stream_id"], begin_ns)
            last_ns = max(last_ns, end_ns)
            read_ns = begin_ns - min(firsts_ns.values())
            if span.end_ns and read_ns > span.end_ns + _INTERLEAVING_NS:
                break
        if not firsts_ns:
            raise InputError(f"{path} has neither events nor frames")
        self._span_ns = span.within(min(firsts_ns.values()), last_ns)
        self._stream_ids = _group({stream_id: declared[stream_id] for stream_id in sorted(firsts_ns)})
        self.cameras = []
        for name, ids in self._stream_ids.items():
            stream = declared[min(ids.values())]
            self.cameras.append(FoundCamera(name, stream["width"], stream["height"], "frame" in ids, "events" in ids))

    def span_ns(self, rig: Rig) -> tuple[int, int]:
        return self._span_ns

    def messages(self, rig: Rig, colour: bool) -> Iterator[Message]:
        # Each stream is read on its own, as the file does not hold them in one order of time.
        streams: list[Iterator[Message]] = []
        for camera in rig.cameras:
            ids = self._stream_ids[camera.name]
            if camera.has_events:
                streams.append(event_batches(self._path, camera, self._events(ids["events"]), *self._span_ns))
            if camera.has_frames:
                streams.append(self._frames(camera, ids["frame"], colour))
        return in_order_of_arrival(streams)

    def _packets(self, stream_id: int | None = None) -> Iterator[dict[str, Any]]:
        whole_packets = 0
        try:
            with _reported(self._path):
                for packet in aedat.Decoder(self._path):
                    if "frame" in packet or len(packet.get("events", ())):
                        whole_packets += 1
                        if stream_id in (None, packet["stream_id"]):
                            yield packet
        except InputError:
            if not whole_packets:
                raise
            if not self._has_warned:
                logger.warning(f"{self._path} was cut short or is damaged; reading its first {whole_packets} packets")
            self._has_warned = True

    def _events(self, stream_id: int) -> Iterator[EventArrays]:
        for packet in self._packets(stream_id):
            events = packet["events"]
            t_ns = events["t"].astype(np.int64) * _NS_PER_US
            yield t_ns, events["x"].copy(), events["y"].copy(), events["on"].astype(np.uint8)

    def _frames(self, camera: Camera, stream_id: int, colour: bool) -> Iterator[Frame]:
        earliest_ns, end_ns = self._span_ns
        for packet in self._packets(stream_id):
            t_ns, arrival_ns = _extent_ns(packet)
            if arrival_ns > end_ns:
                return
            if arrival_ns >= earliest_ns:
                earliest_ns, pixels = arrival_ns, packet["frame"]["pixels"]
                layout = "GRAY" if pixels.ndim == 2 else packet["frame"]["format"]
                yield Frame(camera.name, t_ns, convert_pixels(pixels, layout, colour), arrival_ns)


def _extent_ns(packet: dict[str, Any]) -> tuple[int, int]:
    """The first and last event; or the middle and end of a frame's exposure, if the file has them."""
    if "events" in packet:
        return int(packet["events"]["t"][0]) * _NS_PER_US, int(packet["events"]["t"][-1]) * _NS_PER_US
    frame = packet["frame"]
    begin_us, end_us = frame["exposure_begin_t"], frame["exposure_end_t"]
    if not 0 < begin_us <= end_us:
        begin_us = end_us = frame["t"]
    return (begin_us + end_us) * _NS_PER_US // 2, end_us * _NS_PER_US


def _group(streams: dict[int, dict[str, Any]]) -> dict[str, dict[str, int]]:
    """Each camera's stream ids by type. Frames go with the first events of their size that have none yet."""
    groups = [{"events": stream_id} for stream_id, stream in streams.items() if stream["type"] == "events"]
    sizes = {stream_id: (stream["width"], stream["height"]) for stream_id, stream in streams.items()}
    for stream_id in (stream_id for stream_id, stream in streams.items() if stream["type"] == "frame"):
        partners = [ids for ids in groups if "frame" not in ids and sizes[ids["events"]] == sizes[stream_id]]
        if partners:
            partners[0]["frame"] = stream_id
        else:
            groups.append({"frame": stream_id})
    return {"camera" if len(groups) == 1 else f"camera{number}": ids for number, ids in enumerate(groups)}


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in the library's Rust arrives as a BaseException whose class cannot be imported.
        if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
            raise
        raise InputError(f"{path} is damaged, cut short or not AEDAT4: {' '.join(str(error).split())}") from None
