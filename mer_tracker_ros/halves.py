"""Work on many rows, shared with a second thread."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class Halves:
    def __init__(self, least_rows: int) -> None:
        """Fewer than `least_rows` are not worth waking the thread for."""
        self._least_rows, self._helper = least_rows, ThreadPoolExecutor(1, "mer-tracker helper")

    def run[Result](self, work: Callable[[int, int], Result], rows: int) -> list[Result]:
        """`work` takes its first row and its end. It must release the GIL."""
        if rows < self._least_rows:
            return [work(0, rows)]
        later = self._helper.submit(work, rows // 2, rows)
        return [work(0, rows // 2), later.result()]
