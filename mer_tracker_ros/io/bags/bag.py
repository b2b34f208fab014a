"""A bag as a source of cameras and messages."""

import logging
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.arrival import ArrivalClock
from mer_tracker_ros.io.bags import ros_messages
from mer_tracker_ros.io.bags.bag_cameras import Stream, describe_camera, describe_stream, group_cameras, topic_routes
from mer_tracker_ros.io.bags.bag_files import BagFiles, Record, bag_parts
from mer_tracker_ros.io.bags.lens_changes import LensChanges
from mer_tracker_ros.io.bags.ros_images import DamagedImageError
from mer_tracker_ros.io.bags.ros_types import COMPRESSED_IMAGE, EVENT_PACKET, IMAGE, TF_MESSAGE
from mer_tracker_ros.io.rigs.rig_file import CameraEntry
from mer_tracker_ros.io.source import Span
from mer_tracker_ros.messages import NS_PER_S, Message, Transform
from mer_tracker_ros.read_ahead import with_slow_ones_begun
from mer_tracker_ros.rig import Rig

logger = logging.getLogger(__name__)

_TF_SAMPLE_NS = 2 * NS_PER_S  # long enough to hear every broadcaster of 1 Hz or more
_TF_LEAD_NS = NS_PER_S  # transforms from before the span let its first poses be interpolated
_INFO_WAIT_NS = 5 * NS_PER_S
_SAMPLE_NS = NS_PER_S // 25
_MAX_WAIT_FOR_CAMERAS_NS = 3600 * NS_PER_S  # converters often write static messages at time zero
_MAX_STATIC_MESSAGES = 1000
_MAX_DAMAGED_AT_START = 10
_LARGE_PICTURE_BYTES = 100_000
_MAX_STAMP_LEAD_NS = NS_PER_S // 2


class BagSource:
    def __init__(self, path: Path, entries: dict[str, CameraEntry], span: Span) -> None:
        self._parts = bag_parts(path)
        with ExitStack() as stack:
            bag = stack.enter_context(closing(BagFiles(self._parts)))
            kinds = (IMAGE, COMPRESSED_IMAGE, EVENT_PACKET)
            firsts = bag.first_records([topic for topic, kind in bag.types.items() if kind in kinds])
            first_ns = min((first.record_ns for first in firsts.values()), default=bag.first_record_ns)
            if first_ns - bag.first_record_ns < _MAX_WAIT_FOR_CAMERAS_NS:
                first_ns = bag.first_record_ns
            start_ns, stop_ns = self._record_span_ns = span.within(first_ns, bag.last_record_ns)
            streams = {
                topic: describe_stream(topic, bag.types[topic], _first_messages(bag, first), entries)
                for topic, first in firsts.items()
            }
            # Delays are sampled at both ends: a recorder often takes its first messages late, in a burst.
            early = [*firsts.values(), *(bag.records(firsts, start_ns, start_ns + _SAMPLE_NS) if span.start_ns else ())]
            self._early_stamps = _stamps(early)
            self._late_stamps = _stamps(bag.records(firsts, max(stop_ns - _SAMPLE_NS, 0), stop_ns + 1))
            self._is_from_beginning = span.start_ns == 0
            cameras = group_cameras(streams, bag.types, entries)
            if not cameras:
                topics = ", ".join(f"{topic} ({kind})" for topic, kind in sorted(bag.types.items()))
                raise InputError(
                    f"{path} has no Image, CompressedImage or EventPacket; it has {topics or 'no messages'}"
                )
            info_topics = {camera.camera_info_topic for camera in cameras if camera.camera_info_topic}
            infos = bag.first_records(info_topics, start_ns)
            infos |= bag.first_records(info_topics - set(infos))
            # Some drivers publish an empty CameraInfo until they have loaded their calibration.
            for record in bag.records(
                [t for t in infos if not infos[t].message.k[0]], start_ns, start_ns + _INFO_WAIT_NS
            ):
                if not infos[record.topic].message.k[0]:
                    infos[record.topic] = record
            self.cameras = [describe_camera(camera, cameras, infos) for camera in cameras]
            self._published_lenses = {camera.name: camera.lens for camera in self.cameras}
            self._by_name = {camera.name: camera for camera in cameras}
            tf_topics = [topic for topic, kind in bag.types.items() if kind == TF_MESSAGE]
            self._moving_topics = [topic for topic in tf_topics if topic.rpartition("/")[2] == "tf"]
            static_topics = [topic for topic in tf_topics if topic.rpartition("/")[2] == "tf_static"]
            edges = _static_edges(bag, static_topics, start_ns) | _moving_edges(bag, self._moving_topics, start_ns)
            self.transforms = list(edges.values())
            _report_left_out(bag.types, streams, [camera.depth for camera in cameras if camera.depth])
            # Opening is slow, so the first pass over the messages takes this one over.
            self._opened = [bag]
            weakref.finalize(self, stack.pop_all().close)

    def span_ns(self, rig: Rig) -> tuple[int, int]:
        kinds = {topic: kind for topic, (_, kind) in topic_routes(rig, self._by_name).items() if kind != "depth"}
        clock, bounds_ns = ArrivalClock(), []
        for bound_ns, samples in zip(self._record_span_ns, (self._early_stamps, self._late_stamps), strict=True):
            for topic, record_ns, stamp_ns in samples:
                if topic in kinds:
                    clock.observe(record_ns, stamp_ns, kinds[topic] == "events")
            bounds_ns.append(clock.arrival_ns(bound_ns))
        start_ns, end_ns = bounds_ns
        if self._is_from_beginning:  # the first frame was taken a little before it was recorded
            stamps_ns = [stamp_ns for topic, _, stamp_ns in self._early_stamps if topic in kinds]
            start_ns = min([start_ns, *(t_ns for t_ns in stamps_ns if t_ns > start_ns - _MAX_STAMP_LEAD_NS)])
        return start_ns, end_ns

    def messages(self, rig: Rig, colour: bool) -> Iterator[Message]:
        routes, clock = topic_routes(rig, self._by_name), ArrivalClock()
        start_ns, stop_ns = self._record_span_ns
        tf_topics = self._moving_topics if any(camera.world_from_camera is None for camera in rig.cameras) else []
        damaged_topics: set[str] = set()
        unstamped: Counter[str] = Counter()
        lenses = LensChanges(
            [self._by_name[c.name] for c in rig.cameras if c.lens and c.lens == self._published_lenses[c.name]]
        )

        def decoded(record: Record, arrival_ns: int = 0) -> Message:
            camera, kind = routes[record.topic]
            return ros_messages.camera_message(record.message, camera.name, kind, colour, arrival_ns)

        with closing(self._opened.pop() if self._opened else BagFiles(self._parts)) as bag:
            # Until a camera has spoken, the record clock cannot be related to the stamps.
            waiting = list(bag.records(tf_topics, max(start_ns - _TF_LEAD_NS, 0), start_ns))
            records = bag.records([*routes, *tf_topics, *lenses.topics], start_ns, stop_ns + 1)
            for record, decoding in with_slow_ones_begun(records, _is_large_picture, decoded):
                if record.topic in lenses.topics:
                    lenses.hear(record.topic, record.message)
                    continue
                if record.topic in routes:
                    _, kind = routes[record.topic]
                    stamp_ns = ros_messages.stamp_ns(record.message)
                    if stamp_ns == 0 and kind != "events":
                        unstamped[record.topic] += 1
                        if unstamped[record.topic] > 1:  # a simulation's first image may really be at zero
                            raise InputError(f"{record.topic}: its header stamps are zero, so its images have no time")
                    if kind != "depth" or clock.offset_ns is None:
                        clock.observe(record.record_ns, stamp_ns, kind == "events")
                else:
                    waiting.append(record)
                if waiting and clock.offset_ns is not None:
                    for _, record_ns, message in waiting:
                        for edge in ros_messages.transforms(message.transforms, static=False):
                            yield replace(edge, arrival_ns=clock.arrival_ns(record_ns))
                    waiting.clear()
                if record.topic not in routes:
                    continue
                try:
                    arrival_ns = clock.arrival_ns(record.record_ns)
                    yield lenses.attached(
                        replace(decoding.result(), arrival_ns=arrival_ns) if decoding else decoded(record, arrival_ns)
                    )
                except DamagedImageError as error:
                    if record.topic not in damaged_topics:
                        logger.warning(f"{record.topic}: skipping images that do not decode ({error})")
                    damaged_topics.add(record.topic)
                except InputError as error:
                    raise InputError(f"{record.topic}: {error}") from None


def _is_large_picture(record: Record) -> bool:
    """Smaller ones are decoded sooner than another thread could take them over."""
    return hasattr(record.message, "format") and len(record.message.data) > _LARGE_PICTURE_BYTES


def _stamps(records: Iterable[Record]) -> list[tuple[str, int, int]]:
    return [(topic, record_ns, ros_messages.stamp_ns(message)) for topic, record_ns, message in records]


def _first_messages(bag: BagFiles, first: Record) -> Iterator[Any]:
    yield first.message
    yield from (record.message for record in islice(bag.records([first.topic]), 1, _MAX_DAMAGED_AT_START))


def _static_edges(bag: BagFiles, topics: list[str], start_ns: int) -> dict[str, Transform]:
    """By child: the value at the start of the span, or the first one after it."""
    edges: dict[str, Transform] = {}
    changed: set[str] = set()
    for _, record_ns, message in islice(bag.records(topics), _MAX_STATIC_MESSAGES):
        for edge in ros_messages.transforms(message.transforms, static=True):
            if record_ns <= start_ns or edge.child not in edges:
                edges[edge.child] = edge
            elif abs(edge.parent_from_child - edges[edge.child].parent_from_child).max() > 1e-6:
                changed.add(edge.child)
    if changed:
        logger.warning(f"the static transform of {', '.join(sorted(changed))} changes; its value at the start is used")
    return edges


def _moving_edges(bag: BagFiles, topics: list[str], start_ns: int) -> dict[str, Transform]:
    edges: dict[str, Transform] = {}
    stop_ns = None
    for _, record_ns, message in bag.records(topics, max(start_ns - _TF_LEAD_NS, 0)):
        stop_ns = stop_ns or max(record_ns, start_ns) + _TF_SAMPLE_NS
        if record_ns > stop_ns:
            break
        if any(ros_messages.frame_name(edge.child_frame_id) not in edges for edge in message.transforms):
            edges = {edge.child: edge for edge in ros_messages.transforms(message.transforms, static=False)} | edges
    return edges


def _report_left_out(types: dict[str, str], streams: dict[str, Stream], used_depth: list[Stream]) -> None:
    for topic, kind in types.items():
        if kind.endswith("/EventArray"):
            logger.warning(f"{topic} is left out: events of type {kind} cannot be read")
    used = {depth.namespace for depth in used_depth}
    for stream in streams.values():
        if stream.key == "depth_topic" and stream.namespace not in used:
            why = stream.why_unusable or "no camera that takes depth has its frame and size"
            logger.warning(f"{stream.topic} is left out: {why}")
