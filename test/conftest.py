from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Third-party and reference recordings, which are kept outside the repository."""
    if not SHARED.is_dir():
        pytest.skip("the recordings in ../shared are absent")
    return SHARED
