import itertools
import subprocess
import sys
import threading

import pytest

from mer_tracker_ros.read_ahead import read_ahead, with_slow_ones_begun


def failing_after(count):
    yield from range(count)
    raise ValueError("damaged")


def squares(items):
    for item, future in with_slow_ones_begun(items, lambda n: n % 3 == 0, lambda n: n * n):
        yield future.result() if future else item * item


def test_items_keep_their_order():
    assert list(read_ahead(iter([None, (), 3]), 2)) == [None, (), 3]
    assert list(squares(range(500))) == [n * n for n in range(500)]


@pytest.mark.parametrize("ahead", [lambda items: read_ahead(items, 4), squares])
def test_an_error_comes_after_all_that_was_read_before_it(ahead):
    taken = []
    with pytest.raises(ValueError, match="damaged"):
        for item in ahead(failing_after(50)):
            taken.append(item)
    assert len(taken) == 50


def test_closing_ends_the_thread_within_its_lead():
    before, source = threading.active_count(), itertools.count()
    items = read_ahead(source, 4)
    assert next(items) == 0
    items.close()
    assert threading.active_count() == before and next(source) <= 5


def test_a_program_that_stops_asking_still_ends():
    program = (
        "import itertools, mer_tracker_ros.read_ahead as r; a = r.read_ahead(itertools.count(), 4); print(next(a))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60).stdout == b"0\n"
