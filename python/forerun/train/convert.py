"""Rewrite a pickled PyTorch checkpoint as a folder of safetensors, which forerun can read.

A pickle can run code as it loads. This reads tensors only, and refuses a file that asks for more.
"""

import argparse
import json
import os
import pickle
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch

WEIGHTS = "pytorch_model.bin"
INDEX = ".index.json"
SETTINGS = (".json", ".jinja", ".md", ".model", ".txt")  # suffixes of the files that are copied
SAFE_TORCH = "2.6"  # before this, a file could get around weights_only (CVE-2025-32434)


class ConversionError(Exception):
    """The input cannot be converted. The message says why."""


def _find_pickles(source: Path) -> list[Path]:
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise ConversionError(f"{source}: no such file or folder")
    if (source / WEIGHTS).exists():
        return [source / WEIGHTS]
    index = source / (WEIGHTS + INDEX)
    if not index.exists():
        if any(source.glob("*.safetensors")):
            raise ConversionError(f"{source} is in safetensors already; forerun reads it as it is")
        raise ConversionError(f"{source} has no {WEIGHTS}; if it has another name, give that file")
    try:
        shards = sorted(map(Path, set(json.loads(index.read_bytes())["weight_map"].values())))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConversionError(f"{index} has no valid weight_map: {error}") from error
    if not shards or any(len(shard.parts) != 1 for shard in shards):
        raise ConversionError(f"{index} must name files in its own folder")
    return [source / shard for shard in shards]


def _read_tensors(path: Path) -> dict[str, torch.Tensor]:
    if not path.is_file():
        raise ConversionError(f"{path} is missing")
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        # PyTorch's own message recommends loading the file unsafely.
        reasons = "is damaged, predates PyTorch 1.6, or holds more than tensors"
        raise ConversionError(f"{path} {reasons}") from error
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # damage shows as almost any type
        raise ConversionError(f"{path} is damaged, or is not a PyTorch checkpoint") from error
    if isinstance(state, dict):
        state = state.get("state_dict", state)
    if not isinstance(state, dict) or not state:
        raise ConversionError(f"{path} holds no named tensors")
    for name, tensor in state.items():
        is_tensor = isinstance(name, str) and isinstance(tensor, torch.Tensor)
        if not is_tensor or tensor.layout != torch.strided or tensor.is_quantized:
            raise ConversionError(f"{path}: {name!r} is not a plain tensor")
        # Tied weights share memory, which safetensors refuses.
        state[name] = tensor.detach().clone(memory_format=torch.contiguous_format)
    return state


def _write_folder(pickles: Sequence[Path], folder: Path) -> int:
    """Holds one shard in memory at a time."""
    for file in pickles[0].parent.iterdir():
        if file.is_file() and file.suffix in SETTINGS and not file.name.endswith(INDEX):
            shutil.copyfile(file, folder / file.name)
    places: dict[str, str] = {}
    for number, path in enumerate(pickles, 1):
        part = f"-{number:05}-of-{len(pickles):05}" if len(pickles) > 1 else ""
        shard = folder / f"model{part}.safetensors"
        tensors = _read_tensors(path)
        if repeated := places.keys() & tensors.keys():
            raise ConversionError(f"{path}: {min(repeated)} is also in another shard")
        try:
            safetensors.torch.save_file(tensors, shard, metadata={"format": "pt"})
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {shard.name}: {error}") from error
        shutil.copymode(folder / "config.json", shard)  # it is written for its owner alone
        places |= dict.fromkeys(tensors, shard.name)
        del tensors
    if len(pickles) > 1:
        index = {"metadata": {}, "weight_map": places}
        (folder / f"model.safetensors{INDEX}").write_text(json.dumps(index, indent=2))
    for file in folder.iterdir():
        with file.open("rb") as written:
            os.fsync(written.fileno())
    return len(places)


def convert(source: Path, output: Path) -> int:
    """Write the folder `output`, whole or not at all, and return its count of tensors.

    `source` is a checkpoint's folder, or its weights file with config.json beside it.
    """
    if torch.__version__ < SAFE_TORCH:  # this string type compares as a version
        raise ConversionError(f"reading a pickle safely needs PyTorch {SAFE_TORCH} or later")
    pickles = _find_pickles(source)
    if not pickles[0].with_name("config.json").is_file():
        raise ConversionError(f"{pickles[0].parent} has no config.json")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ConversionError(f"{output} exists; name a new or empty folder")
    output = output.resolve()
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{output.name}-", dir=output.parent) as scratch:
        folder = Path(scratch, "folder")  # unlike `scratch`, it has the usual permissions
        folder.mkdir()
        count = _write_folder(pickles, folder)
        folder.rename(output)
    return count


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m forerun.train.convert", description=__doc__)
    parser.add_argument("source", type=Path, help=f"a folder with {WEIGHTS}, or a weights file")
    parser.add_argument("output", type=Path, help="the folder to write")
    options = parser.parse_args(arguments)
    try:
        count = convert(options.source, options.output)
    except (ConversionError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConversionError) else 1
    print(f"wrote {count} tensors to {options.output}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    for stop in (signal.SIGINT, signal.SIGTERM):  # unwinding removes the unfinished folder
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
