#!/usr/bin/env bash
# Builds the package with colcon and runs the ROS tests; arguments go to pytest.
# With ROS sourced it uses that. Otherwise it installs ROS from wheels, in a venv that must lie outside the repository.
set -eo pipefail
repository=$(cd "$(dirname "$0")/../.." && pwd)
work=${MER_ROS_WORK:-${XDG_CACHE_HOME:-$HOME/.cache}/mer_tracker_ros/ros-$(cksum <<<"$repository" | cut -d' ' -f1)}
mkdir -p "$work"
cd "$work"
work=$PWD

if ! python3 -c 'import rclpy' 2>/dev/null; then
    wanted=$(cat "$repository"/{requirements-ros.txt,pyproject.toml} | cksum)
    [ -x venv/bin/pip ] || (cd "$repository" && "${PYTHON:-python3}" -m venv "$work/venv") # where .python-version holds
    . venv/bin/activate
    if [ "$(cat venv/installed 2>/dev/null)" != "$wanted" ]; then
        pip install --quiet --no-compile -r "$repository/requirements-ros.txt"
        "$repository/scripts/pip-requirements" >requirements.txt
        pip install --quiet --no-compile -r requirements.txt
        # The wheels' CMake files name the Python that they were built with.
        include=$(python -c 'import sysconfig; print(sysconfig.get_path("include"))')
        { grep -rl --include='*.cmake' /opt/python venv/share || true; } | xargs -r sed -i -E \
            "s#/opt/python/[^/]+/include/python3\.[0-9]+#$include#g; s#/opt/python/[^/]+/lib#$VIRTUAL_ENV/lib#g"
        echo "$wanted" >venv/installed
    fi
    export AMENT_PREFIX_PATH=$VIRTUAL_ENV
fi

# An install does not notice a deleted file.
sources=$(find "$repository/mer_tracker_ros" -name '*.py' | sort | xargs -d '\n' cat | cksum)
[ "$(cat sources 2>/dev/null)" = "$sources" ] || rm -rf install
echo "$sources" >sources

packages=("$repository")
python3 -c 'import event_camera_msgs' 2>/dev/null || packages+=("$repository/test/ros_stubs")
python3 -m colcon build --merge-install --base-paths "${packages[@]}" --cmake-args -DBUILD_TESTING=OFF >build.log 2>&1 ||
    { cat build.log; exit 1; }
. install/local_setup.bash

unset PYTHONDONTWRITEBYTECODE
export ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_LOG_DIR=$work/log
export FASTRTPS_DEFAULT_PROFILES_FILE=$repository/config/fastdds.xml
if [ "$1" = --run ]; then # any command in this environment, in place of the tests
    cd "$OLDPWD"
    PATH=$work/install/lib/mer_tracker_ros:$PATH exec "${@:2}"
fi
python3 -c 'import mer_tracker_ros.msg, rclpy' # or every test would skip, and pass
exec python3 -m pytest -p no:cacheprovider "$repository/test/ros" "$@"
