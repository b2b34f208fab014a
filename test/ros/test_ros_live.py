"""Running cameras: services, outputs and faults."""

import importlib.util
import re
import time

import numpy as np
import pytest
from ros_harness import FIVE_NODES  # first: it skips where there is no ROS

# isort: split
from geometry_msgs.msg import Point, PointStamped, PoseStamped, TransformStamped, TwistStamped
from mer_tracker_ros.srv import AddPoints, RemovePoints
from ros_cameras import CAMERA_X_M, FOCAL_PX, HEIGHT, WALL_M, WIDTH, WallCameras, write_rig_file
from sensor_msgs.msg import Image, PointCloud, PointCloud2
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from mer_tracker_ros.io.bags.ros_messages import stamp_ns
from mer_tracker_ros.messages import TrackState
from mer_tracker_ros.nodes.conversions import header

POINTS = np.array([(x, y, WALL_M) for x in (-0.1, 0.0, 0.1) for y in (-0.1, 0.0, 0.1)])


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"this ROS has no {module}")


def start(graph, executables=("tracker",), **settings):
    settings = {"rig": write_rig_file(graph.folder / "rig.yaml"), "choose_points": False, "rate": 50} | settings
    return [graph.start(executable, **settings) for executable in executables], graph.collect_tracks()


def add_points(graph, ticks, points=POINTS, **fields):
    graph.until(lambda: len(ticks) > 10)
    reply = graph.call(AddPoints, "add_points", points=[Point(x=x, y=y, z=z) for x, y, z in points], **fields)
    assert reply.success, reply.message
    graph.until(lambda: set(reply.ids) <= set(ticks[-1].ids))
    return list(reply.ids)


def positions(ticks, ids):
    latest = ticks[-1]
    return latest.position[np.isin(latest.ids, ids)]


def test_points_are_added_clicked_removed_and_reset(graph):
    [tracker], ticks = start(graph)
    clicks = graph.node.create_publisher(PointStamped, "/clicked_point", 1)
    assert "no cameras yet" in graph.call(AddPoints, "add_points", points=[Point()]).message
    with WallCameras(graph.node):
        ids = add_points(graph, ticks)
        assert np.allclose(positions(ticks, ids), POINTS, atol=0.01)
        pixel = add_points(graph, ticks, [(WIDTH / 2 + 0.05 * FOCAL_PX, HEIGHT / 2, 0.0)], camera="middle")
        graph.until(lambda: np.allclose(positions(ticks, pixel), (0.05, 0, WALL_M), atol=0.05))

        graph.until(clicks.get_subscription_count)
        clicks.publish(PointStamped(header=header(1, "left_rig_file_frame"), point=Point(x=0.05, z=WALL_M)))
        clicked = int(graph.until(lambda: re.search(r"clicked point is track (\d+)", tracker.log))[1])
        assert np.allclose(graph.until(lambda: positions(ticks, [clicked]).tolist()), (-0.05, 0, WALL_M), atol=0.01)

        for fields, cause in [
            ({"header": header(0, "moon")}, "'moon'"),
            ({"header": header(5, "")}, "the stamp is"),
            ({"camera": "top"}, "no camera 'top'"),
        ]:
            reply = graph.call(AddPoints, "add_points", points=[Point()], **fields)
            assert not reply.success and cause in reply.message
        assert "no track 999" in graph.call(RemovePoints, "remove_points", ids=[ids[1], 999]).message
        assert graph.call(RemovePoints, "remove_points", ids=ids[:1]).success
        graph.until(lambda: ids[0] not in ticks[-1].ids)
        assert ids[1] in ticks[-1].ids
        assert graph.call(Trigger, "reset").success
        graph.until(lambda: not len(ticks[-1].ids))
        assert min(add_points(graph, ticks)) > clicked


def test_controllers_vins_and_rviz_get_their_forms(graph):
    _, ticks = start(graph)
    graph.start("display")
    graph.start("follow_target.py")
    reader = graph.start("read_features.py", "-r", "features:=/mer_tracker/left/features")
    commands = graph.collect(PoseStamped, "/servo_node/pose_target_cmds")
    poses, twists = (
        graph.collect(PoseStamped, "/mer_tracker/target/pose"),
        graph.collect(TwistStamped, "/mer_tracker/target/twist"),
    )
    with WallCameras(graph.node):
        ids = add_points(graph, ticks)
        graph.until(
            lambda: (
                "9 features; 0 is at pixel (80.0, 44.0), on the ray (0.000, -0.100, 1)"
                in reader.log.replace("-0.000", "0.000")
            )
        )
        assert reader.interrupt() == 0 and graph.set_parameter("vins_layout", "fusion").successful
        features = graph.collect(PointCloud, "/mer_tracker/right/features")
        names = [channel.name for channel in graph.until(lambda: features)[-1].channels]
        assert names == ["id", "camera", "u", "v", "vx", "vy", "gx", "gy", "gz"]

        assert not poses and not graph.set_parameter("target_lead_ms", -5).successful
        assert graph.set_parameter("target_id", ids[0]).successful
        graph.until(lambda: commands and twists)
        at, turn = commands[-1].pose.position, poses[-1].pose.orientation
        assert np.allclose((at.x, at.y, at.z), POINTS[0] + (0, 0, 0.1), atol=0.01) and abs(turn.w) > 0.99
        assert graph.set_parameter("target_frame", "right_rig_file_frame").successful
        graph.until(lambda: poses[-1].header.frame_id == "right_rig_file_frame")
        assert poses[-1].pose.position.x == pytest.approx(-0.2, abs=0.01)

        assert graph.node.count_subscribers("/mer_tracker/tracks") == 1, "the display works only for a subscriber"
        clouds, markers = (
            graph.collect(PointCloud2, "/mer_tracker/points"),
            graph.collect(MarkerArray, "/mer_tracker/markers"),
        )
        cloud = graph.until(lambda: next((one for one in list(clouds) if one.width == 9), None))
        assert np.allclose(np.frombuffer(cloud.data, np.float32).reshape(9, -1)[:, :3], POINTS, atol=0.01)
        sizes = lambda: [{marker.ns: len(marker.points) for marker in one.markers} for one in list(markers)]  # noqa: E731
        counts = graph.until(lambda: next((one for one in sizes() if not one["lost"]), None))
        assert counts["tracked"] + counts["predicted"] == 9 and counts["covariance"] == 9 * 6 and "trails" in counts

        graph.call(RemovePoints, "remove_points", ids=ids[:1])
        graph.until(lambda: "is lost" in graph.status("fusion_3d: target")["message"])
        count = len(ticks)
        graph.until(lambda: len(ticks) > count + 20 and ids[0] not in ticks[-1].ids)
        assert stamp_ns(poses[-1]) <= max(tick.t_ns for tick in list(ticks) if ids[0] in tick.ids)


def test_cameras_that_start_late_or_die_and_return_leave_the_tracks_alone(graph):
    [tracker], ticks = start(graph)
    cameras = WallCameras(graph.node)
    cameras.unplugged.add("right")
    with cameras:
        ids = add_points(graph, ticks)
        graph.until(lambda: "/right/image_raw is silent" in tracker.log)
        cameras.unplugged.clear()
        graph.until(lambda: graph.status("synchronizer: rig").get("cameras") == "left, middle, right")
        cameras.unplugged.add("left")
        graph.until(lambda: "/left/image_raw is silent" in tracker.log)
        count = len(ticks)
        graph.until(lambda: len(ticks) > count + 20)
        cameras.unplugged.clear()
        graph.until(lambda: graph.status("synchronizer: /left/image_raw")["message"] == "OK")
        graph.until(lambda: TrackState.LOST not in ticks[-1].state)
        assert np.allclose(positions(ticks, ids), POINTS, atol=0.01)


def test_best_effort_cameras_are_heard_after_reliable_ones(graph):
    _, ticks = start(graph)
    with WallCameras(graph.node, qos=10):
        graph.until(lambda: len(ticks) > 10)
    with WallCameras(graph.node):
        began_ns = time.time_ns()
        graph.until(lambda: ticks[-1].t_ns > began_ns + 10**9)


def test_five_processes_serve_requests_and_survive_a_restarted_stage(graph):
    processes, ticks = start(graph, FIVE_NODES)
    with WallCameras(graph.node):
        ids = add_points(graph, ticks, header=header(0, "middle_rig_file_frame"))
        assert processes[3].interrupt() == 0
        graph.until(lambda: "waiting for node kalman_fusion" in processes[4].log)
        graph.start("kalman_fusion")
        graph.until(lambda: not len(ticks[-1].ids))
        again = add_points(graph, ticks)
        assert min(again) > max(ids) and np.allclose(positions(ticks, again), POINTS, atol=0.01)


def test_a_missing_transform_is_named(graph):
    [tracker], ticks = start(graph, rig="")
    with WallCameras(graph.node):
        graph.until(lambda: re.search("not tracking yet: .*no transform links its frame 'right_optical'", tracker.log))
        assert not ticks


@needs("tf2_ros")
def test_a_transform_that_comes_late_is_used_and_the_target_is_broadcast(graph):
    import tf2_ros

    [tracker], ticks = start(graph, rig="")
    with WallCameras(graph.node):
        graph.until(lambda: "no transform links" in tracker.log)
        edges = [TransformStamped(header=header(0, "base"), child_frame_id=f"{name}_optical") for name in CAMERA_X_M]
        for edge, x_m in zip(edges, CAMERA_X_M.values(), strict=True):
            edge.transform.translation.x = x_m
        broadcaster = tf2_ros.StaticTransformBroadcaster(graph.node)
        broadcaster.sendTransform(edges)
        ids = add_points(graph, ticks, header=header(0, "base"))
        assert np.allclose(positions(ticks, ids), POINTS, atol=0.01)
        buffer = tf2_ros.Buffer()
        listener = tf2_ros.TransformListener(buffer, graph.node)
        graph.set_parameter("target_id", ids[0])
        graph.until(lambda: listener.buffer.can_transform("right_optical", "mer_tracker/target", tf2_ros.Time()))
        seen = buffer.lookup_transform("right_optical", "mer_tracker/target", tf2_ros.Time()).transform.translation
        assert (seen.x, seen.y, seen.z) == pytest.approx((-0.2, -0.1, WALL_M), abs=0.01)


def test_one_camera_with_depth_gives_3d_tracks(graph):
    _, ticks = start(graph, rig=write_rig_file(graph.folder / "one.yaml", ["middle"]))
    with WallCameras(graph.node, ["middle"], depth=True):
        ids = add_points(graph, ticks, [(WIDTH / 2, HEIGHT / 2, 0.0)], camera="middle")
        graph.until(lambda: np.allclose(positions(ticks, ids), (0, 0, WALL_M), atol=0.02))


@needs("cv_bridge")
def test_a_debug_image_shows_the_tracks(graph):
    _, ticks = start(graph)
    images = graph.collect(Image, "/mer_tracker/middle/tracks_image")
    with WallCameras(graph.node):
        add_points(graph, ticks)
        centre = lambda: np.reshape(images[-1].data, (HEIGHT, WIDTH, 3))[HEIGHT // 2, WIDTH // 2]  # noqa: E731
        graph.until(lambda: images and np.ptp(centre()) > 100)
        assert images[-1].encoding == "bgr8"
        assert graph.until(lambda: graph.statuses["synchronizer: rig"])[-1]["cameras"] == "left, middle, right"
