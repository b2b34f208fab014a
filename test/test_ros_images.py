import struct

import cv2
import numpy as np
import pytest
from small_bags import compressed, image, png

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.io.bags.ros_images import decode_depth, decode_frame

B, G, R = 40, 120, 200
Y, U, V = 132, 81, 169  # the same colour in BT.601 video range
GREY = 135


def tiled(*rows, dtype=np.uint8):
    """An 8x8 image of this repeating block."""
    block = np.array(rows, dtype)
    return np.tile(block, (8 // block.shape[0], 8 // block.shape[1], *[1] * (block.ndim - 2)))


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("bgr8", tiled([[B, G, R]])),
        ("rgb8", tiled([[R, G, B]])),
        ("8UC3", tiled([[B, G, R]])),
        ("rgba8", tiled([[R, G, B, 9]])),
        ("bgra16", tiled([[B << 8, G << 8, R << 8, 9]], dtype="<u2")),
        ("rgb16", tiled([[R << 8, G << 8, B << 8]], dtype="<u2").astype(">u2")),
        ("bayer_rggb8", tiled([R, G], [G, B])),
        ("bayer_bggr8", tiled([B, G], [G, R])),
        ("bayer_gbrg8", tiled([G, B], [R, G])),
        ("bayer_grbg16", tiled([G << 8, R << 8], [B << 8, G << 8], dtype="<u2")),
        ("yuv422", tiled([[U, Y], [V, Y]])),
        ("yuv422_yuy2", tiled([[Y, U], [Y, V]])),
        ("nv21", np.vstack([tiled([Y]), tiled([V, U])[:4]])),
        ("nv24", np.vstack([tiled([Y]), tiled([U, V]), tiled([U, V])])),
    ],
)
@pytest.mark.parametrize("padding", [0, 3])
def test_raw_encodings_keep_their_colour(encoding, pixels, padding):
    message = image(pixels=pixels, encoding=encoding, padding=padding, size=(8, 8))
    grey, colour = decode_frame(message), decode_frame(message, colour=True)
    assert (grey.shape, colour.shape, grey.dtype) == ((8, 8), (8, 8, 3), np.uint8)
    assert np.abs(grey.astype(int) - GREY).max() <= 3
    assert np.abs(colour.astype(int) - [B, G, R]).max() <= (20 if encoding == "nv24" else 2)


@pytest.mark.parametrize(
    ("format", "data"),
    [
        ("rgb8; jpeg compressed bgr8", cv2.imencode(".jpg", tiled([[B, G, R]]))[1].tobytes()),
        ("png", png(tiled([[B, G, R]]))),
        ("bayer_rggb8; png compressed ", png(tiled([R, G], [G, B]))),
    ],
    ids=["jpeg", "png", "bayer"],
)
def test_compressed_frames_keep_their_colour(format, data):
    message = compressed(data=data, format=format)
    assert np.abs(decode_frame(message).astype(int) - GREY).max() <= 2
    assert np.abs(decode_frame(message, colour=True).astype(int) - [B, G, R]).max() <= 2


def rvl(values):
    nibbles, previous, pixels = [], 0, values.ravel().tolist()

    def put(number):
        while number > 7:
            nibbles.append(8 | number & 7)
            number >>= 3
        nibbles.append(number)

    while pixels:
        zeros = next((n for n, pixel in enumerate(pixels) if pixel), len(pixels))
        run = pixels[zeros : [*pixels, 0].index(0, zeros)]
        put(zeros)
        put(len(run))
        for pixel in run:
            put(2 * (pixel - previous) if pixel >= previous else 2 * (previous - pixel) - 1)
            previous = pixel
        pixels = pixels[zeros + len(run) :]
    digits = "".join(f"{nibble:x}" for nibble in nibbles + [0] * (-len(nibbles) % 8))
    return struct.pack("<II", *values.shape[::-1]) + np.frombuffer(bytes.fromhex(digits), ">u4").astype("<u4").tobytes()


def depth_messages():
    random = np.random.default_rng(0)
    millimetres = (random.integers(500, 5000, (6, 8)) * (random.random((6, 8)) > 0.3)).astype(np.uint16)
    metres = np.where(millimetres, millimetres / 1000, np.nan).astype(np.float32)
    a, b = 10100.0, -1009.0
    inverse = np.nan_to_num(np.round(a / metres + b)).astype(np.uint16)
    header = struct.pack("<iff", 0, a, b)
    return metres, [
        image(pixels=millimetres, encoding="16UC1", padding=1),
        image(pixels=np.nan_to_num(metres, nan=np.inf).astype(">f4"), encoding="32FC1"),
        compressed(data=png(millimetres), format="16UC1; png compressed "),
        compressed(data=header + png(millimetres), format="16UC1; compressedDepth"),
        compressed(data=header + rvl(millimetres), format="16UC1; compressedDepth rvl"),
        compressed(data=header + png(inverse), format="32FC1; compressedDepth png"),
        compressed(data=header + rvl(inverse), format="32FC1; compressedDepth rvl"),
    ]


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_sixteen_bit_frames_keep_their_grey_levels_however_many_bits_are_used(bits):
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert np.array_equal(decode_frame(image(pixels=levels << bits - 8, encoding="mono16")), levels)


@pytest.mark.parametrize("kind", [".png", ".jpg"])
def test_an_image_past_the_limit_is_refused_before_it_is_unpacked(kind):
    data = cv2.imencode(kind, np.zeros((8, 9000), np.uint8))[1].tobytes()
    with pytest.raises(InputError, match="9000x8; each side"):
        decode_frame(compressed(data=data))


def test_every_form_of_depth_gives_metres():
    metres, messages = depth_messages()
    for message in messages:
        depth_m = decode_depth(message)
        assert depth_m.dtype == np.float32
        np.testing.assert_allclose(depth_m, metres, atol=0.002)


def test_damaged_depth_raises_only_input_errors():
    random, refused = np.random.default_rng(1), 0
    for _ in range(60):
        for message in depth_messages()[1]:
            data = message.data.copy()
            data[random.integers(len(data), size=2)] = random.integers(256, size=2)
            message.data = data[: random.integers(2 * len(data))]
            try:
                assert decode_depth(message).ndim == 2
            except InputError:
                refused += 1
    assert refused > 200
