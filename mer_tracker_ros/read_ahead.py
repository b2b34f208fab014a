"""Working ahead of an iterator's consumer, on another thread."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

_MAX_BEGUN, _MAX_AHEAD = 8, 128


def read_ahead[Item](items: Iterator[Item], count: int) -> Generator[Item, None, None]:
    """At most `count` items ahead. An executor would do, but its futures cost both threads too much Python."""
    made, may_go_on = SimpleQueue[tuple[Item] | BaseException](), SimpleQueue[bool]()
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


def with_slow_ones_begun[Item, Result](
    items: Iterable[Item], is_slow: Callable[[Item], bool], work: Callable[[Item], Result]
) -> Generator[tuple[Item, Future[Result] | None], None, None]:
    """Each item in its turn. The work on the slow ones has been begun on another thread."""
    ahead, begun = deque[tuple[Item, Future[Result] | None]](), 0
    with ThreadPoolExecutor(1, "mer-tracker worker") as pool:
        try:
            for item in items:
                ahead.append((item, future := pool.submit(work, item) if is_slow(item) else None))
                begun += future is not None
                while ahead and (_is_ready(ahead[0][1]) or begun > _MAX_BEGUN or len(ahead) > _MAX_AHEAD):
                    begun -= ahead[0][1] is not None
                    yield ahead.popleft()
        except Exception:
            yield from ahead
            raise
        yield from ahead


def _is_ready[Result](future: Future[Result] | None) -> bool:
    return future is None or future.done()
