"""Runs tests/drivers/image_driver.c, and makes pictures for it."""

import io
import json
import subprocess

import numpy as np
from PIL import Image

MALFORMED, UNSUPPORTED, NOT_FOUND, LIMIT = 2, 3, 4, 5


class Refused(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class ImageDriver:
    def __init__(self, build, folder):
        self.program = build / "tests" / "image_driver"
        self.source, self.result = folder / "source", folder / "result"

    def run(self, command, source, *more, memory=2048):
        """`source` is a file's bytes, or a word. `memory` caps the process, in MiB."""
        if isinstance(source, bytes):
            self.source.write_bytes(source)
        name = self.source if isinstance(source, bytes) else source
        done = subprocess.run(
            ["prlimit", f"--data={memory << 20}", self.program],
            input="\t".join(map(str, (command, name, self.result, *more))) + "\n",
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert (done.returncode, done.stderr) == (0, "")
        reply = json.loads(done.stdout)
        if reply["status"]:
            raise Refused(reply["status"], reply["message"])
        return reply, self.result.read_bytes()

    def decode(self, file, **limits):
        reply, pixels = self.run("decode", file, **limits)
        return np.frombuffer(pixels, np.uint8).reshape(reply["height"], reply["width"], 3)


def picture(width, height, mode="RGB", seed=0):
    """Noise with runs of black and white, which make a filter overshoot."""
    values = np.random.default_rng(seed).integers(-99, 355, (height, width, 4), np.int16)
    pixels = values.clip(0, 255).astype(np.uint8)
    if mode in ("RGBA", "CMYK"):
        return Image.frombytes(mode, (width, height), pixels.tobytes())
    if mode == "LA":
        return Image.fromarray(pixels[..., :2].copy())
    return Image.fromarray(pixels[..., :3].copy()).convert(mode)


def saved(image, kind, **options):
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()
