"""The tracker and its EVT3 decoder beside their peers: python benchmarks/peers.py BAG QUERIES

The bag must hold compressed frames and EVT3 events. Needs `pip install evt3`.
"""

import gc
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import cv2
import evt3
import numpy as np
from rosbags.highlevel import AnyReader

from mer_tracker_ros import EventPacket, open_recording, track
from mer_tracker_ros.codecs import EventDecoder
from mer_tracker_ros.io.queries import read_queries

REPEATS = 9


def arrays_of(decoder, data):
    events = decoder.feed(data)
    return events.t, events.x, events.y, events.p


def plain_script(bag, rig, queries):
    """Reads, decodes and follows every query in every frame camera. It neither uses the events nor triangulates."""
    xyz, decoders, earlier = np.array([query.position for query in queries]), {}, {}
    with AnyReader([bag]) as reader:
        for connection, _, data in reader.messages():
            if not connection.msgtype.endswith(("EventPacket", "CompressedImage")):
                continue
            message, name = reader.deserialize(data, connection.msgtype), connection.topic.split("/")[1]
            if connection.msgtype.endswith("EventPacket"):
                if name not in decoders:
                    decoders[name] = evt3.Decoder(message.width, message.height)
                arrays_of(decoders[name], message.events.tobytes())
                continue
            image = cv2.imdecode(message.data, cv2.IMREAD_GRAYSCALE)
            if name in earlier:
                uv = cv2.calcOpticalFlowPyrLK(earlier[name][0], image, earlier[name][1], None)[0]
            else:
                camera = rig.cameras[rig.index(name)]
                pose = camera.world_from_camera
                uv = np.nan_to_num(camera.lens.project((xyz - pose[:3, 3]) @ pose[:3, :3])).astype(np.float32)
            earlier[name] = image, uv


def median_seconds(runs):
    """They take turns, so that a change in the machine's speed falls on all alike. The first turn is not counted."""
    seconds = {name: [] for name in runs}
    for _ in range(REPEATS + 1):
        for name, run in runs.items():
            gc.freeze()
            began = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - began)
    for name, times in seconds.items():
        print(f"{name:<44}{statistics.median(times[1:]):.3f} s")


def main(bag, queries):
    recording = open_recording(bag)
    median_seconds(
        {
            "Tracker, 150 Hz": lambda: track(bag, queries=queries),
            "Tracker, 300 Hz": lambda: track(bag, queries=queries, rate=300),
            "Plain script": lambda: plain_script(bag, recording.rig, queries),
        }
    )
    camera = next(camera for camera in recording.rig.cameras if camera.has_events)
    messages = (one for one in recording.messages() if isinstance(one, EventPacket) and one.camera == camera.name)
    packets = [packet.data.tobytes() for packet in messages]

    def feed_all(decode, pieces):
        for piece in pieces:
            decode(piece)

    size = camera.width, camera.height
    for joined in (1, 7):
        pieces = [b"".join(packets[n : n + joined]) for n in range(0, len(packets), joined)]
        label = f"{camera.name}, {joined} packets at a time"
        median_seconds(
            {
                f"{label}: ours": lambda pieces=pieces: feed_all(EventDecoder("evt3", *size).decode, pieces),
                f"{label}: evt3": lambda pieces=pieces: feed_all(partial(arrays_of, evt3.Decoder(*size)), pieces),
            }
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), read_queries(sys.argv[2]))
