"""Running an iterator on a second thread."""

import sys
import threading
from collections.abc import Generator, Iterator
from queue import SimpleQueue
from typing import TypeVar

_Item = TypeVar("_Item")


def read_ahead(items: Iterator[_Item], count: int) -> Generator[_Item, None, None]:
    """At most `count` items ahead. An executor would do, but its futures cost both threads too much Python."""
    made, may_go_on = SimpleQueue[tuple[_Item] | BaseException](), SimpleQueue[bool]()
    is_closed = False

    def make() -> None:
        try:
            while may_go_on.get() and not is_closed:
                made.put((next(items),))
        except BaseException as ending:
            made.put(ending)

    for _ in range(count):
        may_go_on.put(True)
    # A daemon, or a consumer that just stops asking would keep the program from ending.
    thread = threading.Thread(target=make, name="mer-tracker reader", daemon=True)
    thread.start()
    try:
        while isinstance(item := made.get(), tuple):
            may_go_on.put(True)
            yield item[0]
        if not isinstance(item, StopIteration):
            raise item
    finally:
        is_closed = True
        may_go_on.put(False)
        if not sys.is_finalizing():
            thread.join()
