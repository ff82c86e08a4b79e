"""Pictures for the front ends' tests, sound and damaged."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image


def picture(seed, size=(48, 32), form="PNG"):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, form, compress_level=0)
    return file.getvalue()


def black_png(side):
    """Whole and valid, though its file is tiny."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    rows = zlib.compress(bytes(side * (1 + side // 8)), 1)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


def b64(data):
    return base64.b64encode(data).decode()


def url(data, label="image/png"):
    return f"data:{label};base64,{b64(data)}"


def text(words):
    return {"type": "text", "text": words}


def image_url(data, label="image/png"):
    return {"type": "image_url", "image_url": {"url": url(data, label)}}


ONE, TWO = picture(1), picture(2)
