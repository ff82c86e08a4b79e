"""Finds the compiled parts: in a wheel, in a checkout's build folder, or on the system."""

import os
import shutil
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def find_built(name: str) -> Path | None:
    """The file that came with this package, or else that `make` left."""
    build = os.environ.get("FORERUN_BUILD") or _PACKAGE.parents[1] / "build"
    places = (_PACKAGE / "_built" / name, Path(build).absolute() / name)
    return next((path for path in places if path.is_file()), None)


def find_executable() -> Path:
    """The `forerun` command: this package's own, the build folder's, or the one on PATH."""
    if found := find_built("forerun") or shutil.which("forerun"):
        return Path(found)
    raise FileNotFoundError(
        "cannot find the forerun command: run `make`, or set FORERUN_BUILD to the build folder"
    )
