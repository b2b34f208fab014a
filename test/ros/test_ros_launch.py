"""Both launch files under the real `ros2 launch`, wherever ROS has it."""

import os
import re

import pytest
import yaml
from ros_harness import LATENCY_MS

# Not `launch`: from the repository's root that name finds the folder.
pytest.importorskip("launch_ros", reason="this ROS has no launch_ros")
pytest.importorskip("tf2_ros", reason="this ROS has no tf2_ros")


def launch(graph, file, **arguments):
    return graph.run(
        "ros2", "launch", "mer_tracker_ros", file, *(f"{name}:={value}" for name, value in arguments.items())
    )


@pytest.mark.parametrize(("separate", "scene"), [(False, {"moving_rig": True}), (True, {"frames": {"depth": True}})])
def test_replay_records_and_scores_a_bag_with_tf(graph, tiny_scene, separate, scene):
    from mer_tracker_ros import track
    from mer_tracker_ros.evaluation.metrics import score_3d
    from mer_tracker_ros.evaluation.truth import Truth

    folder = tiny_scene(**scene)
    files = {"bag": folder / "bag", "queries": folder / "queries.csv", "truth": folder / "truth.npz"}
    offline_aj = score_3d(
        Truth.read(files["truth"]), track(files["bag"], queries=files["queries"], latency_ms=LATENCY_MS)
    )["AJ"]
    (graph.folder / "params.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": {"latency_ms": LATENCY_MS}}}))
    process = launch(graph, "replay.launch.py", **files, separate=separate, params_file="params.yaml")
    assert process.wait() == 0 and "process has died" not in process.log
    assert (graph.folder / "tracks.mcap").exists()
    assert float(re.search(r"scores: AJ ([\d.]+)", process.log)[1]) == pytest.approx(offline_aj, abs=2)


def test_the_simulated_rig_runs_in_a_namespace_until_ctrl_c(graph):
    settings = {"sim_width": 240, "sim_height": 180, "sim_duration_s": 0.3, "max_points": 32}
    (graph.folder / "small.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": settings}}))
    ticks = graph.collect_tracks("/lab/tracks")
    process = launch(graph, "rig.launch.py", sim=True, namespace="lab", params_file="small.yaml")
    graph.until(lambda: any(len(tick.ids) for tick in list(ticks)))
    assert process.interrupt() == 0
    assert process.log.count("process has finished cleanly") == 3


def test_the_rig_file_starts_its_drivers(graph):
    """With scripts in place of the drivers, which print how they were started."""
    prefix = graph.folder / "drivers"
    drivers = {"metavision_driver": "driver_node", "libcaer_driver": "driver_node", "usb_cam": "usb_cam_node_exe"}
    for package, executable in drivers.items():
        script = prefix / "lib" / package / executable
        marker = prefix / "share/ament_index/resource_index/packages" / package
        for file in (script, marker):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(
                '#!/bin/sh\ntrap "exit 0" INT\necho "$@"; cat $(echo "$@" | grep -o "/[^ ]*params[^ ]*")\n'
                "while :; do sleep 0.1; done\n"
            )
            file.chmod(0o755)
    graph.environment["AMENT_PREFIX_PATH"] += os.pathsep + str(prefix)
    (graph.folder / "usb_params.yaml").write_text("/**: {ros__parameters: {video_device: /dev/video7}}\n")
    cameras = {
        "event0": {"driver": "metavision_driver", "events_topic": "/fast/events"},
        "davis": {"driver": "libcaer_driver", "frame_id": "davis_eye"},
        "webcam": {"driver": "usb_cam", "driver_params": "usb_params.yaml"},
    }
    (graph.folder / "rig.yaml").write_text(yaml.safe_dump({"version": 1, "cameras": cameras}))
    process = launch(graph, "rig.launch.py", rig="rig.yaml")
    expected = "__node:=event0", "/event0/events:=/fast/events", "davis_eye", "__ns:=/webcam", "/dev/video7"
    graph.until(lambda: all(text in process.log for text in (*expected, "/fast/events is silent")))
