"""Finds the compiled parts: in a wheel, in a checkout's build folder, or on the system."""

import ctypes.util
import os
import shutil
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def find_built(name: str) -> Path | None:
    """The file that came with this package, or else that `make` left."""
    build = os.environ.get("FORERUN_BUILD") or _PACKAGE.parents[1] / "build"
    # An editable install has two folders: the checkout's, and one for what was compiled.
    own = [Path(folder, "_built", name) for folder in sys.modules["forerun"].__path__]
    places = (*own, Path(build).absolute() / name)
    return next((path for path in places if path.is_file()), None)


def find_library() -> str:
    """What to load: this package's own library, the build folder's, or the system's."""
    if sys.platform == "darwin":  # whose loader does not look in /usr/local/lib by itself
        name = "libforerun.1.dylib"
        return str(find_built(name) or ctypes.util.find_library(name) or name)
    return str(find_built("libforerun.so.1") or "libforerun.so.1")


def _find_on_path() -> str | None:
    """Passes over scripts: pip's `forerun` is one, and would only start this search again."""
    for folder in os.get_exec_path():
        if found := shutil.which("forerun", path=folder):
            with open(found, "rb") as program:
                if program.read(2) != b"#!":
                    return found
    return None


def find_executable() -> Path:
    """The `forerun` command: this package's own, the build folder's, or the one on PATH."""
    if found := find_built("forerun") or _find_on_path():
        return Path(found)
    raise FileNotFoundError(
        "cannot find the forerun command: run `make`, or set FORERUN_BUILD to the build folder"
    )
