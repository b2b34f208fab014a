"""A ChArUco board, and its corners in a picture."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError

MIN_CORNERS = 6
_MAX_SQUARES = 40
_SUBPIXEL = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 30, 0.005)


@dataclass(frozen=True)
class Board:
    columns: int  # of squares
    rows: int
    square_m: float
    marker_share: float = 0.75  # a marker's side over a square's
    dictionary: str = "4X4_1000"

    def __post_init__(self) -> None:
        if not hasattr(getattr(cv2.aruco, "CharucoBoard", None), "setLegacyPattern"):
            raise InputError(f"calibrating needs OpenCV 4.8 or later, not {cv2.__version__}")
        if not (min(self.columns, self.rows) >= 4 and max(self.columns, self.rows) <= _MAX_SQUARES):
            raise InputError(f"a board needs 4 to {_MAX_SQUARES} squares each way, not {self.columns}x{self.rows}")
        if not (0.002 <= self.square_m <= 2 and 0.3 <= self.marker_share <= 0.9):
            raise InputError("a board's squares must be 2 to 2000 mm, and its markers 0.3 to 0.9 of that")
        if len(self._markers().bytesList) < self.columns * self.rows // 2:
            raise InputError(f"the dictionary {self.dictionary} has too few markers for this board")

    @property
    def corners_m(self) -> np.ndarray:
        """[N, 3], by id."""
        return np.asarray(self.opencv().getChessboardCorners(), np.float64)

    def opencv(self, is_legacy: bool = False) -> Any:
        size = self.columns, self.rows
        board = cv2.aruco.CharucoBoard(size, self.square_m, self.marker_share * self.square_m, self._markers())
        board.setLegacyPattern(is_legacy)
        return board

    def picture(self, square_px: int) -> np.ndarray:
        """With a white margin of half a square."""
        size = (self.columns + 1) * square_px, (self.rows + 1) * square_px
        return np.asarray(self.opencv().generateImage(size, marginSize=square_px // 2))

    def _markers(self) -> Any:
        names = {name.upper().removeprefix("DICT_"): name for name in dir(cv2.aruco) if name.startswith("DICT_")}
        if (wanted := self.dictionary.upper().removeprefix("DICT_")) not in names:
            raise InputError(f"the dictionary {self.dictionary!r} is not one of {', '.join(names)}")
        return cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, names[wanted]))


class CornerFinder:
    """For one camera. Until it has seen the board, it also tries it in negative and in OpenCV's older layout."""

    def __init__(self, board: Board) -> None:
        self._corners = board.corners_m[:, :2] / board.square_m
        self._margin = (1 - board.marker_share) / 2
        layouts = (False, True) if board.rows % 2 == 0 else (False,)
        self._ways = [(cv2.aruco.CharucoDetector(board.opencv(old)), flip) for old in layouts for flip in (False, True)]

    def find(self, image: np.ndarray) -> np.ndarray | None:
        """[N, 2] by id, NaN for corners that were not found."""
        for detector, is_negative in self._ways:
            found, ids, *_ = detector.detectBoard(255 - image if is_negative else image)
            if ids is None or len(ids) < MIN_CORNERS:
                continue
            on_board, found = self._corners[ids.ravel()], found.reshape(-1, 2)
            if np.linalg.svd(on_board - on_board.mean(axis=0), compute_uv=False)[1] < 0.5:
                continue  # they lie in one line
            self._ways = [(detector, is_negative)]
            square_px = np.linalg.norm(np.diff(found, axis=0), axis=1) / np.linalg.norm(
                np.diff(on_board, axis=0), axis=1
            )
            reach_px = int(np.clip(self._margin * np.median(square_px), 3, 8))
            uv = np.full((len(self._corners), 2), np.nan)
            uv[ids.ravel().astype(int)] = cv2.cornerSubPix(image, found, (reach_px, reach_px), (-1, -1), _SUBPIXEL)
            return uv
        return None
