"""The records of a rosbag2 folder or file, or of a ROS 1 bag."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from rosbags import rosbag1, rosbag2

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.event_arrays import EVENT_ARRAYS, repacked
from mer_tracker_ros.io.bags.indexed_mcap import IndexedMcap, full_summary
from mer_tracker_ros.io.bags.ros_types import EVENT_PACKET, RENAMED_TYPES, typestore
from mer_tracker_ros.io.bags.salvage import SalvagedBag

logger = logging.getLogger(__name__)

_STORAGE_SUFFIXES = (".mcap", ".db3")
_MAX_SKIPPED_RECORDS = 200


class Record(NamedTuple):
    topic: str
    record_ns: int
    message: Any


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return (path / "metadata.yaml").exists() or bool(_storage_files(path))
    return path.suffix in _STORAGE_SUFFIXES or _is_ros1(path)


def _is_ros1(path: Path) -> bool:
    return path.name.endswith((".bag", ".bag.active")) and not path.is_dir()


def bag_parts(path: Path) -> list[Path]:
    """What to open, in order. Storage files describe themselves, so a folder's metadata is barely needed."""
    if not path.is_dir():
        return [path]
    present = _storage_files(path)
    try:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        metadata = yaml.load((path / "metadata.yaml").read_bytes(), loader)["rosbag2_bagfile_information"]
        if (metadata.get("compression_mode") or "none").lower() != "none":
            return [path]
        listed = [path / Path(name).name for name in metadata["relative_file_paths"]]
    except (FileNotFoundError, yaml.YAMLError, KeyError, TypeError, AttributeError):
        if not present:
            raise InputError(f"{path} has neither a readable metadata.yaml nor an .mcap or .db3 file") from None
        logger.warning(f"{path} has no metadata.yaml that can be read; reading the storage files that are there")
        return present
    # After a crash, the metadata may not list the last parts of a split bag.
    series = {re.sub(r"_\d+$", "_", part.stem) for part in listed}
    parts = [part for part in present if part in listed or re.sub(r"_\d+$", "_", part.stem) in series]
    if missing := [part.name for part in listed if part not in parts]:
        if not parts:
            raise InputError(f"{path} lacks {missing[0]}, which its metadata.yaml lists")
        logger.warning(f"{path} lacks {', '.join(missing)}; reading the other parts")
    return parts


class BagFiles:
    """An open bag. `types` holds only the topics that have messages."""

    def __init__(self, parts: list[Path]) -> None:
        self._readers: list[tuple[Path, Any]] = []
        self.types: dict[str, str] = {}
        with ExitStack() as stack:
            for part in parts:
                reader = _open(part, stack, is_only_part=len(parts) == 1)
                if reader.message_count:
                    self._readers.append((part, reader))
            self.close = stack.pop_all().close
        for _, reader in self._readers:
            self.types |= {c.topic: _type_given(c.msgtype) for c in reader.connections if c.msgcount}
        self.first_record_ns: int = min((reader.start_time for _, reader in self._readers), default=0)
        self.last_record_ns: int = max((reader.end_time - 1 for _, reader in self._readers), default=0)

    def records(
        self, topics: Collection[str], start_ns: int | None = None, stop_ns: int | None = None
    ) -> Iterator[Record]:
        """In order of record time. Arrays in the messages are views of the bytes that were read."""
        store = typestore()
        for part, reader in self._readers:
            connections = [connection for connection in reader.connections if connection.topic in topics]
            if not connections:  # to rosbags, none means all
                continue
            is_ros1 = _is_ros1(part)
            with _reported(part):
                for connection, record_ns, data in reader.messages(connections, start_ns, stop_ns):
                    if connection.msgtype in EVENT_ARRAYS:
                        if packet := repacked(data, is_ros1):
                            yield Record(connection.topic, record_ns, packet)
                        continue
                    message_type = self.types[connection.topic]
                    cdr = store.ros1_to_cdr(data, message_type) if is_ros1 else memoryview(data)
                    yield Record(connection.topic, record_ns, store.deserialize_cdr(cdr, message_type))

    def first_records(self, topics: Collection[str], start_ns: int | None = None) -> dict[str, Record]:
        """Each topic's first record from `start_ns` on, if it has one."""
        firsts: dict[str, Record] = {}
        while wanted := set(topics) - set(firsts):
            count_before = len(firsts)
            for count, record in enumerate(self.records(wanted, start_ns)):
                firsts.setdefault(record.topic, record)
                start_ns = record.record_ns
                if len(firsts) == len(topics) or count > _MAX_SKIPPED_RECORDS:
                    break  # asking for only the missing topics lets the bag's index skip ahead
            if len(firsts) == count_before:
                break
        return firsts


def _type_given(stored_type: str) -> str:
    return EVENT_PACKET if stored_type in EVENT_ARRAYS else RENAMED_TYPES.get(stored_type, stored_type)


def _open(part: Path, stack: ExitStack, is_only_part: bool) -> Any:
    try:
        with _reported(part):
            log = Path(f"{part}-wal")  # rosbags would ignore what SQLite had not yet merged into the database
            if log.exists() and log.stat().st_size:
                raise InputError("it was not closed")
            if part.suffix == ".mcap" and part.is_file():
                file = stack.enter_context(part.open("rb"))
                if summary := full_summary(file):
                    return IndexedMcap(file, summary)
            return stack.enter_context((rosbag1 if _is_ros1(part) else rosbag2).Reader(part))
    except InputError:
        if part.is_dir():
            raise
        status = part.stat()
        reader = _salvaged(part, is_only_part, status.st_size, status.st_mtime_ns)
        if is_only_part and not reader.message_count:
            raise
        return reader


@lru_cache(maxsize=4)
def _salvaged(part: Path, is_only_part: bool, *version: int) -> Any:
    """Cached, as a run opens its bag more than once."""
    reader = SalvagedBag(part, _is_ros1(part))
    if reader.message_count or not is_only_part:
        length_s = (reader.end_time - reader.start_time) / 1e9
        logger.warning(f"{part} was cut short or not closed; reading the {length_s:.3f} s of it that are whole")
    return reader


def _storage_files(folder: Path) -> list[Path]:
    return in_natural_order(file for file in folder.iterdir() if file.suffix in _STORAGE_SUFFIXES)


def in_natural_order(files: Iterable[Path]) -> list[Path]:
    """2 comes before 10."""
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name))


@contextmanager
def _reported(path: Path) -> Iterator[None]:
    """A damaged bag makes the libraries under rosbags raise errors of many kinds."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{path} is damaged, cut short or not a bag: {cause}") from error
