"""Track live: the rig file's drivers, or a simulated rig, then the tracker and optionally RViz."""

from launch.actions import OpaqueFunction, Shutdown

from launch import LaunchDescription
from mer_tracker_ros.nodes.launching import arguments, driver_nodes, is_on, node, tracker_nodes


def nodes(context):
    given = context.launch_configurations
    if is_on(given, "sim"):
        return [node(given, "sim_driver", on_exit=Shutdown()), *tracker_nodes(given)]
    return [*(driver_nodes(given["rig"]) if given["rig"] else []), *tracker_nodes(given)]


def generate_launch_description():
    switches = {"sim": "Simulate the cameras in place of starting their drivers"}
    return LaunchDescription([*arguments({}, switches), OpaqueFunction(function=nodes)])
