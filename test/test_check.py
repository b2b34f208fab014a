import re

import pytest
from small_bags import MS, T0, packet, two_cameras, write_bag

from mer_tracker_ros import open_recording
from mer_tracker_ros.cli.main import main
from mer_tracker_ros.io.rigs.rig_file import read_rig_file


@pytest.fixture
def check(capsys):
    """Gives the status, the rows of the report as lists of cells, and the errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["check", *map(str, arguments)])
        out, err = capsys.readouterr()
        return stop.value.code, [re.split(r"\s{2,}", line) for line in out.splitlines()], err

    return run


def test_a_rig_that_cannot_track_yet_is_described_and_gets_a_starter_file(check, tmp_path):
    records = [record for record in two_cameras(20) if record[:2] != ("/a/image_raw", T0 + 205 * MS)]
    records += [("/fast/events", T0 + n * MS, packet(T0 + n * MS, "fast", n)) for n in range(400) if n not in (7, 8)]
    bag, starter = write_bag(tmp_path / "bag", records), tmp_path / "rig.yaml"
    status, rows, err = check(bag, "--write-rig", starter)
    assert status == 1 and "error: camera fast has no lens" in err
    assert ["a", "32x24", "frames", "19", "47.4", "1", "0", "40.0", "5.0"] in rows
    assert ["fast", "32x24", "events", "398", "995.0", "2", "0", "3.0", "0.0"] in rows
    assert ["fast", "997", "1", "0", "0.000000", "-", "0"] in rows
    assert read_rig_file(starter).cameras["fast"].events_topic == "/fast/events"
    text = starter.read_text()
    examples = "".join(f"{line[2:]}\n" for line in text.splitlines() if line.startswith("#   "))
    starter.write_text(text + examples)
    assert open_recording(bag, rig_file=starter).rig.names == ["a", "b", "fast"]
    assert check(bag, "--write-rig", starter)[0] == 1 and starter.read_text() == text + examples


def test_a_sound_rig_passes(check, tiny_rig):
    status, rows, err = check(tiny_rig / "bag", "--queries", tiny_rig / "queries.csv")
    assert (status, err) == (0, "")
    assert [row[-1] for row in rows if row[0].startswith("rgb")][-4:] == ["no fault found"] * 4
    longest_gaps_ms = [float(row[7]) for row in rows if row[2:3] == ["events"]]
    assert len(longest_gaps_ms) == 2 and max(longest_gaps_ms) < 3  # packets are 1 ms long


def test_names_stay_plain_text(check, tmp_path):
    name = "[red]=1+1\\e"
    rig = tmp_path / "rig.yaml"
    rig.write_text(f'version: 1\ncameras: {{"{name}": {{frames_topic: /a/image_raw}}, b: {{frames_topic: false}}}}')
    bag = write_bag(tmp_path / "bag", two_cameras())
    status, rows, _ = check(bag, "--rig", rig, "--write-rig", tmp_path / "new.yaml")
    assert status == 0 and rows[3][0] == r"'[red]=1+1\x1b'"
    assert open_recording(bag, rig_file=tmp_path / "new.yaml").rig.names == ["[red]=1+1\x1b"]


def test_a_real_event_bag(check, shared):
    status, rows, _ = check(shared / "real/event_packet_bags/test_events_1")
    assert status == 0
    assert rows[3][:4] == ["event_camera", "640x480", "events", "517"] and rows[6][3] == "4157"
