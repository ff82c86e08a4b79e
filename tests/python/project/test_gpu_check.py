"""A rehearsal of `make gpu-check` on the host's stand-in for the driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[3] / "tools" / "bench" / "gpu_check.py"


@pytest.fixture
def rehearse(stand_in):
    def run(*flags, **settings):
        env = {**os.environ, "LD_LIBRARY_PATH": stand_in, "OMP_NUM_THREADS": "1", **settings}
        command = [sys.executable, SCRIPT, "--rehearse", *flags]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def test_it_prints_every_figure_and_fails_for_what_is_wrong(rehearse, build, tmp_path):
    """One test program fails, and one kind of run is made to give another answer."""
    real = (build / "forerun").resolve()
    spoiled = (
        f'case "$*" in *-ngl*) exec {real} "$@" --temp 9 --seed 1;; *) exec {real} "$@";; esac'
    )
    script(tmp_path / "forerun", spoiled)
    script(tmp_path / "tests/cuda/test_cuda_right", "exit 0")
    script(tmp_path / "tests/cuda/test_cuda_wrong", "echo its reason; exit 1")
    done = rehearse("--build", tmp_path)
    assert done.returncode == 1
    assert done.stderr.strip() == (
        "gpu-check failed: test_cuda_wrong; "
        "the dense model, with half of the layers, gives the CPU's bits"
    )
    assert "its reason" in done.stdout
    assert sum(line.startswith("ok ") for line in done.stdout.splitlines()) == 8
    for words in ("60% or more: ", "1.3 or less: ", "ours is", "% hits", "on made-up routes"):
        assert words in done.stdout
    assert not list(tmp_path.rglob("*.gguf"))


def test_without_a_device_it_says_so(rehearse, build):
    done = rehearse("--build", build, CUDA_STANDIN_DEVICES="0")
    assert done.returncode == 1
    assert "needs an NVIDIA GPU, but the driver says: no CUDA-capable device" in done.stderr
