"""What the two launch files share."""

import os
from pathlib import Path
from typing import Any

from ament_index_python import get_package_share_path
from launch.actions import DeclareLaunchArgument, SetEnvironmentVariable, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

PACKAGE = "mer_tracker_ros"
_SEPARATE = ("synchronizer", "event_patch_tracker", "image_relocalizer", "kalman_fusion", "fusion_3d")
_PATHS = ("rig", "queries", "bag", "out", "truth")
_COMMON = {
    "rig": ("", "A rig file"),
    "cameras": ("", "Names, separated by commas; by default all"),
    "frame": ("", "The tracks' frame; by default odom, or the root of the TF tree"),
    "queries": ("", "A table of points; by default the tracker chooses them"),
    "matcher": ("", "classic or blinktrack; by default classic"),
    "fusion": ("", "geometric or mer; by default geometric"),
    "fusion_weights": ("", "An adapter or folder from mer-tracker train --method mer"),
    "params_file": ("", "A ROS parameter file for the tracker's nodes"),
    "namespace": ("mer_tracker", "Of the tracker's topics and services"),
}
_SWITCHES = {"separate": "Run the five stages as five processes", "rviz": "Start RViz", "use_sim_time": "Follow /clock"}


def arguments(own: dict[str, tuple[str | None, str]], switches: dict[str, str]) -> list[Any]:
    """Also gives every process large shared memory, unless the user has a Fast DDS profile."""
    actions = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in (own | _COMMON).items()
    ]
    actions += [
        DeclareLaunchArgument(name, default_value="false", description=text, choices=["true", "false", "True", "False"])
        for name, text in (switches | _SWITCHES).items()
    ]
    if not {"FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE"} & set(os.environ):
        profile = str(get_package_share_path(PACKAGE) / "config" / "fastdds.xml")
        actions.append(SetEnvironmentVariable("FASTRTPS_DEFAULT_PROFILES_FILE", profile))
    return actions


def is_on(given: dict[str, str], switch: str) -> bool:
    return given[switch].lower() == "true"


def node(
    given: dict[str, str], executable: str, *names: str, defaults: dict[str, Any] | None = None, **options: Any
) -> Node:
    """The launch arguments in `names` become parameters, over the parameter file, which is over `defaults`."""
    chosen: dict[str, Any] = {"use_sim_time": is_on(given, "use_sim_time")}
    for name in filter(given.get, ("rig", "cameras", "frame", "queries", *names)):
        chosen[name] = ParameterValue(
            os.path.expanduser(given[name]) if name in _PATHS else given[name], value_type=str
        )
    files = [existing_file(given["params_file"])] if given["params_file"] else []
    return Node(
        package=PACKAGE,
        executable=executable,
        ros_arguments=["-r", f"__ns:=/{given['namespace'].strip('/')}"],
        parameters=[*filter(None, [defaults]), *files, chosen],
        output="screen",
        **options,
    )


def existing_file(path: str | Path) -> str:
    """launch_ros only warns about a parameter file that is missing."""
    return str(Path(path).expanduser().resolve(strict=True))


def tracker_nodes(given: dict[str, str], defaults: dict[str, Any] | None = None) -> list[Node]:
    executables = _SEPARATE if is_on(given, "separate") else ("tracker",)
    learned = "matcher", "fusion", "fusion_weights"
    nodes = [node(given, name, *learned, defaults=defaults, on_exit=Shutdown()) for name in executables]
    nodes.append(node(given, "display"))
    if is_on(given, "rviz"):
        layout = str(get_package_share_path(PACKAGE) / "rviz" / "tracks.rviz")
        fixed_frame = ["-f", given["frame"]] if given["frame"] else []
        topics = ("points", "markers", "target/pose")
        nodes.append(
            Node(
                package="rviz2",
                executable="rviz2",
                arguments=["-d", layout, *fixed_frame],
                parameters=[{"use_sim_time": is_on(given, "use_sim_time")}],
                remappings=[
                    (f"/mer_tracker/{name}", f"/{given['namespace'].strip('/')}/{name}".replace("//", "/"))
                    for name in topics
                ],
            )
        )
    return nodes


def driver_nodes(rig: str) -> list[Node]:
    """Each publishes under its camera's name, or on the topics that the rig file gives."""
    from mer_tracker_ros.io.bags.bag_cameras import base_topic
    from mer_tracker_ros.io.rigs.rig_file import read_rig_file

    rig_file, nodes = read_rig_file(Path(rig).expanduser()), []
    for name, entry in rig_file.cameras.items():
        if entry.driver is None:
            continue
        is_usb, is_placed = entry.driver == "usb_cam", entry.pose or rig_file.calibration
        frame = f"{name}_rig_file_frame" if is_placed else entry.frame_id or f"{name}_optical_frame"
        frames = entry.frames_topic and base_topic(entry.frames_topic)
        topics = {"events": entry.events_topic, "image_raw": frames, "camera_info": entry.camera_info_topic}
        # usb_cam's topics are relative to its namespace, and the event drivers' to their node.
        namespace, _, node_name = f"/{name}/usb_cam".rpartition("/") if is_usb else f"/{name}".rpartition("/")
        files = [existing_file(entry.driver_params)] if entry.driver_params else []
        nodes.append(
            Node(
                package=entry.driver,
                executable="usb_cam_node_exe" if is_usb else "driver_node",
                name=node_name,
                namespace=namespace or "/",
                parameters=[*files, {"frame_id": ParameterValue(frame, value_type=str)}],
                remappings=[(f"/{name}/{key}", topic) for key, topic in topics.items() if topic],
                output="screen",
                respawn=True,
                respawn_delay=2.0,
            )
        )
    return nodes
