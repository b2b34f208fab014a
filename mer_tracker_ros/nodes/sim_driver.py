"""Stands in for the cameras' drivers: it renders one clip, then publishes it over and over with current stamps."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from std_srvs.srv import Trigger

from mer_tracker_ros.io.bags.bag_cameras import base_topic
from mer_tracker_ros.io.bags.ros_types import EVENT_PACKET
from mer_tracker_ros.io.rigs.rig_file import read_rig_file
from mer_tracker_ros.live.pace import Timed
from mer_tracker_ros.live.settings import SimSettings
from mer_tracker_ros.messages import NS_PER_S
from mer_tracker_ros.nodes.conversions import topic_name
from mer_tracker_ros.nodes.player import Player, serialized, shifted
from mer_tracker_ros.nodes.process import declare, new_node, spinning
from mer_tracker_ros.sim.bag import ros_messages
from mer_tracker_ros.sim.own_rig import read_rig
from mer_tracker_ros.sim.simulation import Simulation
from mer_tracker_ros.sim.spec import SceneSpec

_log = logging.getLogger(__name__)

_PAUSE_NS = NS_PER_S // 20


def sim_driver() -> None:
    node = new_node("sim_driver")
    clip = _render(declare(node, SimSettings))
    player = Player(node, {topic: message.__msgtype__ for topic, _, message in clip})
    reset = node.create_client(Trigger, "reset")
    with spinning(node):
        _log.info("publishing")
        packets: dict[str, int] = {}
        while True:
            shift_ns, records = time.time_ns() + _PAUSE_NS - clip[0][1], []
            for topic, t_ns, message in clip:
                if message.__msgtype__ == EVENT_PACKET:
                    packets[topic] = packets.get(topic, 0) + 1
                    message = replace(message, seq=packets[topic])
                records.append((topic, t_ns + shift_ns, shifted(message, shift_ns)))
            player.play(serialized(records), on_time=True)
            if reset.service_is_ready():  # the bodies are about to jump back to their start
                reset.remove_pending_request(reset.call_async(Trigger.Request()))


def _render(settings: SimSettings) -> list[Timed]:
    changes = {name.removeprefix("sim_"): value for name, value in settings.model_dump(exclude={"rig"}).items()}
    spec = SceneSpec().changed(changes)
    simulation = Simulation(spec, read_rig(Path(settings.rig), spec.width, spec.height) if settings.rig else None)
    _log.info("rendering %g s of %s", spec.end_s, ", ".join(simulation.rig.names))
    topics: dict[str, str] = {}
    for name, entry in (read_rig_file(settings.rig).cameras if settings.rig else {}).items():
        frames = entry.frames_topic and f"{base_topic(entry.frames_topic)}/compressed"
        named = {"events": entry.events_topic, "image_raw/compressed": frames, "camera_info": entry.camera_info_topic}
        topics |= {f"/{name}/{key}": topic or f"/{topic_name(name)}/{key}" for key, topic in named.items()}
    records = ros_messages(simulation.rig, simulation.messages(colour=True))
    # A rig file's poses are broadcast by the synchronizer.
    return [
        (topics.get(topic, topic), t_ns, message)
        for topic, t_ns, message in records
        if not (settings.rig and topic == "/tf_static")
    ]
