"""The package's shape: which way imports point, and what gets installed."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "mer_tracker_ros"
# Each imports only from the lines above its own.
LAYERS = """
    errors jit lanes halves names interrupts read_ahead
    config geometry networks
    messages rig
    codecs overlap
    sync
    io
    tracking calibration sim jobs
    tracker
    api warm_up
    evaluation
    learning
    live
    cli
    msg srv
    nodes
    __init__
""".splitlines()
RANK = {name: rank for rank, line in enumerate(LAYERS) for name in line.split()}
# Only inside a function: warming up runs a tracker, and a tracker that needs torch lives in learning.
ON_FIRST_USE = {("tracker", "warm_up"), ("api", "learning"), ("evaluation", "learning")}
ROS = re.compile(r"rcl\w*|tf2_\w+|launch\w*|ament_\w+|rosidl_\w+|rosbag2_py|cv_bridge|\w+_(msgs|srvs|interfaces)")


@pytest.fixture(scope="module")
def imports():
    """The importing file, its folder or module, the parts of the name, and whether that runs on loading."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        tree, owner = ast.parse(path.read_bytes()), path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                parent = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                found += [(path, owner, parent + alias.name.split("."), node in tree.body) for alias in node.names]
    return found


def test_imports_point_one_way(imports):
    for path, owner, (top, *parts), is_eager in imports:
        if top == PACKAGE.name and parts[0] != owner and (is_eager or (owner, parts[0]) not in ON_FIRST_USE):
            assert RANK[parts[0]] < RANK[owner], f"{path} imports {parts[0]}"


def test_only_nodes_import_ros_and_only_learning_imports_torch(imports):
    assert {owner for _, owner, name, _ in imports if ROS.fullmatch(name[0])} == {"nodes"}
    assert {owner for _, owner, name, _ in imports if name[0].startswith("torch")} == {"learning"}


def test_every_data_file_is_packaged():
    tomllib = pytest.importorskip("tomllib")
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]
    packaged = {
        path for name, globs in declared.items() for glob in globs for path in Path(ROOT, *name.split(".")).glob(glob)
    }
    files = [path for path in PACKAGE.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts]
    assert not [path for path in files if path.suffix != ".py" and path not in packaged]
    assert sum(path.stat().st_size for path in files if "weights" in path.parts) < 25e6


@pytest.mark.skipif(sys.platform != "linux", reason="other systems keep the user's cache elsewhere")
@pytest.mark.parametrize("has_home", [True, False])
def test_kernels_run_where_they_cannot_be_cached_beside_their_source(tmp_path, has_home):
    """Files stand where the folders would go, which stops root too."""
    (tmp_path / "__pycache__").touch()
    (tmp_path / "use.py").write_text("from mer_tracker_ros.jit import kernel\n@kernel\ndef f(): return 7\nprint(f())")
    if not has_home:
        (tmp_path / "cache").touch()
    settings = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    settings["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    done = subprocess.run([sys.executable, tmp_path / "use.py"], env=settings, capture_output=True, text=True)
    assert done.stdout == "7\n"
    assert any(tmp_path.glob("cache/numba/*/*.nbi")) == has_home
    assert ("NUMBA_CACHE_DIR" in done.stderr) != has_home


def test_a_cached_kernel_is_compiled_again_when_what_it_calls_has_changed(tmp_path):
    package, header = tmp_path / PACKAGE.name, "\nfrom mer_tracker_ros.jit import kernel\n"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "jit.py").write_bytes((PACKAGE / "jit.py").read_bytes())
    (package / "outer.py").write_text(f"{header}from mer_tracker_ros.inner import g\n@kernel\ndef f(): return g()")
    program = "from mer_tracker_ros.outer import f; print(f(), len(f.stats.cache_hits))"
    for value, cache_hits in (1, 0), (1, 1), (22, 0):
        (package / "inner.py").write_text(f"{header}@kernel\ndef g(): return {value}")
        done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
        assert done.stdout == f"{value} {cache_hits}\n"
