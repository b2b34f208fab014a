"""Pixels from sensor_msgs/Image and CompressedImage. The messages may come from rosbags or from rclpy."""

import struct
from typing import Any

import cv2
import numpy as np

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.jit import kernel
from mer_tracker_ros.rig import MAX_IMAGE_SIDE_PX


class DamagedImageError(InputError):
    """This one image cannot be decoded; the next may be fine."""


# ROS names a Bayer pattern by its first two rows, OpenCV by the middle of its second row.
_BAYER = {"rggb": "BayerBG", "bggr": "BayerRG", "gbrg": "BayerGR", "grbg": "BayerGB"}
_CHANNELS = {"mono": ("GRAY", 1), "rgb": ("RGB", 3), "bgr": ("BGR", 3), "rgba": ("RGBA", 4), "bgra": ("BGRA", 4)}
_CHANNELS |= {f"bayer_{pattern}": (layout, 1) for pattern, layout in _BAYER.items()}
# Encoding: OpenCV's name for the layout, channels, sample type.
_ENCODINGS = {
    **{f"{name}{bits}": (*kind, f"u{bits // 8}") for name, kind in _CHANNELS.items() for bits in (8, 16)},
    **{f"{bits}uc{n}": (layout, n, f"u{bits // 8}") for bits in (8, 16) for n, layout in [(1, "GRAY"), (3, "BGR")]},
    **dict.fromkeys(["uyvy", "yuv422"], ("UYVY", 2, "u1")),
    **dict.fromkeys(["yuyv", "yuv422_yuy2"], ("YUY2", 2, "u1")),
    **{name: (name.upper(), 1, "u1") for name in ("nv12", "nv21", "nv24")},
    "8uc4": ("BGRA", 4, "u1"),
    "32fc1": ("GRAY", 1, "f4"),
}
_DEPTH_HEADER = struct.Struct("<iff")
_PNG_SIGNATURE = b"\x89PNG"
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def image_encoding(message: Any) -> str:
    """In lower case; of a compressed image, the encoding that it had before."""
    return (message.format.partition(";")[0] if _is_compressed(message) else message.encoding).strip().lower()


def decode_frame(message: Any, colour: bool = False) -> np.ndarray:
    """uint8, grey [H, W] or BGR [H, W, 3]."""
    encoding = image_encoding(message)
    if not _is_compressed(message):
        if encoding == "32fc1":
            raise InputError("a 32FC1 image can be depth, but not a frame")
        frame = convert_pixels(_raw_pixels(message), _ENCODINGS[encoding][0], colour)
        return frame if frame.flags.owndata else frame.copy()  # not a view of the message, which may be read-only
    if encoding.startswith("bayer_") and encoding in _ENCODINGS and not message.format.endswith(("bgr8", "bgr16")):
        return convert_pixels(decode_image_file(_bytes(message), cv2.IMREAD_GRAYSCALE), _ENCODINGS[encoding][0], colour)
    return decode_picture(_bytes(message), colour)


def decode_picture(data: np.ndarray, colour: bool) -> np.ndarray:
    """An image file as a frame."""
    pixels = decode_image_file(data, cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE))
    if pixels.dtype not in (np.uint8, np.uint16):
        raise DamagedImageError(f"a frame must have 8 or 16 bits, not {pixels.dtype}")
    return convert_pixels(pixels, "BGR" if colour else "GRAY", colour)


def decode_depth(message: Any) -> np.ndarray:
    """float32 metres [H, W], NaN where unknown."""
    if not _is_compressed(message):
        values = _raw_pixels(message)
    elif "compressedDepth" in message.format:
        values = _compressed_depth(message)
    else:
        values = decode_image_file(_bytes(message), cv2.IMREAD_UNCHANGED)
    return depth_in_metres(values, image_encoding(message))


def depth_in_metres(values: np.ndarray, encoding: str) -> np.ndarray:
    if values.ndim != 2 or values.dtype not in (np.uint16, np.float32):
        raise InputError(f"depth must be 16UC1 millimetres or 32FC1 metres, not {encoding}")
    return _known_metres(np.ascontiguousarray(values), 0.001 if values.dtype == np.uint16 else 1.0)


def _known_metres(values: np.ndarray, metres_per_unit: float) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        depth_m = np.multiply(values, np.float32(metres_per_unit), dtype=np.float32)
    np.copyto(depth_m, np.nan, where=(depth_m <= 0) | (depth_m == np.inf))
    return depth_m


def _is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def _bytes(message: Any) -> np.ndarray:
    return np.frombuffer(message.data, np.uint8)


def decode_image_file(data: np.ndarray, flags: int) -> np.ndarray:
    if bytes(data[:4]) == _PNG_SIGNATURE:
        _check_png_chunks(data)
    if max(size := _declared_size(data)) > MAX_IMAGE_SIDE_PX:
        raise DamagedImageError(
            f"the image is {size[0]}x{size[1]}; each side must be at most {MAX_IMAGE_SIDE_PX} pixels"
        )
    try:
        # Calibration describes the sensor's own rows, whichever way up an EXIF tag says it was held.
        image = cv2.imdecode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        image = None
    if image is None:
        raise DamagedImageError("the data is not a readable JPEG, PNG or TIFF")
    return image


def _declared_size(data: np.ndarray) -> tuple[int, int]:
    """Of a PNG or JPEG, before a few kilobytes can unpack into gigabytes."""
    if bytes(data[:4]) == _PNG_SIGNATURE and len(data) >= 24:
        return struct.unpack_from(">II", data.data, 16)
    at = 2 if bytes(data[:2]) == b"\xff\xd8" else len(data)
    while at + 9 <= len(data) and data[at] == 0xFF:
        marker, length, height, width = struct.unpack_from(">xBHxHH", data.data, at)
        if marker in _JPEG_FRAME_MARKERS:
            return width, height
        at += 2 + length
    return 0, 0


def _check_png_chunks(data: np.ndarray) -> None:
    """OpenCV allocates what a chunk's length says, so one damaged byte there can cost gigabytes."""
    at = 8
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data.data, at)
        at += length + 12
        if kind == b"IEND" and at <= len(data):
            return
    raise DamagedImageError("the PNG is damaged or cut short")


def _raw_pixels(message: Any) -> np.ndarray:
    if image_encoding(message) not in _ENCODINGS:
        raise InputError(f"the image encoding {message.encoding!r} is not supported")
    layout, channels, sample = _ENCODINGS[image_encoding(message)]
    dtype = np.dtype((">" if message.is_bigendian else "<") + sample)
    height, width, step, data = message.height, message.width, message.step, _bytes(message)
    rows = {"NV12": height * 3 // 2, "NV21": height * 3 // 2, "NV24": height * 3}.get(layout, height)
    row_bytes = width * channels * dtype.itemsize
    if layout.startswith("NV"):
        step = len(data) // max(rows, 1)  # drivers disagree on whether `step` counts the chroma planes
    if not (0 < row_bytes <= step and 0 < rows * step <= len(data)):
        raise DamagedImageError(f"{len(data)} bytes do not make a {width}x{height} {message.encoding} image")
    pixels = np.ascontiguousarray(data[: rows * step].reshape(rows, step)[:, :row_bytes]).view(dtype)
    pixels = pixels.astype(dtype.newbyteorder("="), copy=False)
    if layout == "NV24":
        return np.dstack([pixels[:height], pixels[height:].reshape(height, width, 2)])
    return pixels.reshape(rows, width, channels) if channels > 1 else pixels


def convert_pixels(pixels: np.ndarray, layout: str, colour: bool) -> np.ndarray:
    """uint8 grey or BGR, from 8 or 16 bits in the layout that OpenCV calls `layout`."""
    if pixels.dtype == np.uint16:
        # Many drivers leave 10 or 12 bits at the bottom of the word. Matching does not mind a change of gain.
        bits = next(bits for bits in (10, 12, 16) if not int(pixels.max()) >> bits)
        pixels = (pixels >> (bits - 8)).astype(np.uint8)
    target = "BGR" if colour else "GRAY"
    if layout == target:
        return pixels
    if layout == "NV24":
        return cv2.cvtColor(pixels[..., [0, 2, 1]], cv2.COLOR_YCrCb2BGR) if colour else pixels[..., 0].copy()
    is_yuv = layout in ("UYVY", "YUY2", "NV12", "NV21")
    try:
        return cv2.cvtColor(
            pixels, getattr(cv2, f"COLOR_YUV2{target}_{layout}" if is_yuv else f"COLOR_{layout}2{target}")
        )
    except cv2.error:
        raise DamagedImageError(f"a {layout} image cannot have this size") from None


def _compressed_depth(message: Any) -> np.ndarray:
    data = _bytes(message)
    if len(data) < _DEPTH_HEADER.size + 8:
        raise DamagedImageError("the compressedDepth data is cut short")
    _, quantization_a, quantization_b = _DEPTH_HEADER.unpack_from(data.data)
    payload = data[_DEPTH_HEADER.size :]
    values = decode_image_file(payload, cv2.IMREAD_UNCHANGED) if bytes(payload[:4]) == _PNG_SIGNATURE else _rvl(payload)
    if image_encoding(message) != "32fc1":
        return values
    with np.errstate(all="ignore"):
        return np.where(values > 0, quantization_a / (values.astype(np.float32) - quantization_b), np.float32(0))


def _rvl(payload: np.ndarray) -> np.ndarray:
    width, height = struct.unpack_from("<II", payload.data)
    if 0 < width <= MAX_IMAGE_SIDE_PX and 0 < height <= MAX_IMAGE_SIDE_PX:
        values = np.zeros(height * width, np.uint16)
        words = np.frombuffer(payload[8 : len(payload) // 4 * 4].tobytes(), "<u4")
        if _expand_rvl(words, values):
            return values.reshape(height, width)
    raise DamagedImageError("the compressedDepth data is neither PNG nor RVL")


@kernel
def _rvl_number(words: np.ndarray, nibble: int) -> tuple[int, int]:
    """The number at `nibble` (-1 if there is none) and where the next starts: three bits a nibble, lowest first."""
    number = 0
    for shift in range(0, 33, 3):
        if nibble >= 8 * len(words):
            break
        bits = (np.int64(words[nibble // 8]) >> (28 - 4 * (nibble % 8))) & 15
        nibble += 1
        number |= int(bits & 7) << shift
        if bits < 8:
            return number, nibble
    return -1, nibble


@kernel
def _expand_rvl(words: np.ndarray, values: np.ndarray) -> bool:
    """Wilson's RVL (2017): a count of zeros, a count of other pixels, their zigzag-coded differences, and again."""
    pixel = nibble = value = 0
    while pixel < len(values):
        zeros, nibble = _rvl_number(words, nibble)
        others, nibble = _rvl_number(words, nibble)
        if zeros < 0 or others < 0 or pixel + zeros + others > len(values):
            return False
        pixel += zeros
        for _ in range(others):
            zigzag, nibble = _rvl_number(words, nibble)
            if zigzag < 0:
                return False
            value = (value + ((zigzag >> 1) ^ -(zigzag & 1))) & 0xFFFF
            values[pixel] = value
            pixel += 1
    return True
