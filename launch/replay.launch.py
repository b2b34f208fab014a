"""Play a bag to the tracker, record the tracks and, given truth, score them."""

from launch.actions import OpaqueFunction, Shutdown

from launch import LaunchDescription
from mer_tracker_ros.nodes.launching import arguments, node, tracker_nodes

ARGUMENTS = {
    "bag": (None, "The bag to play"),
    "out": ("tracks.mcap", "Where the tracks go: .mcap or .npz"),
    "truth": ("", "A truth.npz to score against"),
    "speed": ("1", "Times real time, if the tracker keeps up"),
}


def nodes(context):
    given = context.launch_configurations
    player = node(given, "replay", *ARGUMENTS, "loop", on_exit=Shutdown())
    # Nothing acts on replayed tracks, so late ones are better than none.
    return [player, *tracker_nodes(given, {"max_backlog_ms": 5000})]


def generate_launch_description():
    switches = {"loop": "Play the bag over and over, and record nothing"}
    return LaunchDescription([*arguments(ARGUMENTS, switches), OpaqueFunction(function=nodes)])
