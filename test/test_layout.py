"""The package's shape: which way imports point, and what gets installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "mer_tracker_ros"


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
