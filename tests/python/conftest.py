import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# tools/dev/setup.sh leaves the packages uncompiled, and compiling PyTorch at every start is slow.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# Tests run side by side, where idle threads that spin take the others' time.
for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"):
    os.environ.setdefault(name, "1")
# No test asks Ollama's registry, or sees the models of whoever runs it.
os.environ |= {"FORERUN_REGISTRY": "none", "OLLAMA_MODELS": os.devnull}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "llama_cpp_bin" in item.fixturenames:
            item.add_marker("llama_cpp")


@pytest.fixture
def tmp_path(tmp_path):
    """One level down, since drafters and towers are looked for in the folders beside a model's."""
    (tmp_path / "own").mkdir()
    return tmp_path / "own"


@pytest.fixture(scope="session")
def build():
    """The folder that holds the command, the libraries and, under tests/, the drivers."""
    return Path(os.environ.get("FORERUN_BUILD", ROOT / "build"))


@pytest.fixture(scope="session")
def shared_data():
    """Public test data, which is kept beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public test data in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def stand_in(build):
    """The folder of a CUDA driver that runs the kernels on the host."""
    folder = build / "tests" / "cuda" / "standin"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("needs the CUDA stand-in, which is built where cuda.h is found")
    return str(folder.resolve())


def download(repo):
    from huggingface_hub import snapshot_download

    patterns = ["*.safetensors", "*.json", "merges.txt"]
    return Path(snapshot_download(repo, allow_patterns=patterns, ignore_patterns=["onnx/*"]))


@pytest.fixture(scope="session")
def smol135():
    """SmolLM2-135M-Instruct as a Hugging Face folder."""
    return download("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def smolvlm():
    """SmolVLM-256M-Instruct as a Hugging Face folder."""
    return download("HuggingFaceTB/SmolVLM-256M-Instruct")


@pytest.fixture(scope="session")
def forerun(build):
    from model_support import Forerun

    return Forerun(build)


@pytest.fixture(scope="session")
def smol135_q8_0(forerun, smol135, tmp_path_factory):
    return forerun.quantize(smol135, "q8_0", tmp_path_factory.mktemp("smol") / "smol.gguf")


@pytest.fixture(scope="session")
def scripted_model(tmp_path_factory):
    """A tiny model for the server's tests: see server_support.py."""
    from server_support import write_model

    return write_model(tmp_path_factory.mktemp("scripted"))


@pytest.fixture(scope="session")
def seeing_model(tmp_path_factory):
    """A tiny random SmolVLM."""
    from vision_models import make, save

    return save("smolvlm", make("smolvlm"), tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="session")
def saved_head(tmp_path_factory):
    """Gives a small random EAGLE head or MTP layer by name: see head_support.py."""
    from head_support import library

    return library(tmp_path_factory.mktemp("heads"))


@pytest.fixture(scope="session")
def saved_block(tmp_path_factory):
    """The same for DFlash, DSpark and DFlash2: see block_support.py."""
    from block_support import library

    return library(tmp_path_factory.mktemp("blocks"))


@pytest.fixture(scope="session")
def llama_cpp_bin():
    folder = os.environ.get("FORERUN_LLAMA_CPP")
    if not folder:
        pytest.skip("needs llama.cpp's programs: `make test-llama-cpp`")
    return Path(folder)


@pytest.fixture(scope="session")
def llama_cpp(llama_cpp_bin):
    def run(program, *arguments):
        command = [llama_cpp_bin / program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=600)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture(scope="session")
def llama_cpp_source():
    """The converters and vocabularies that tools/dev/setup.sh unpacks, or those of another tree."""
    folder = Path(os.environ.get("FORERUN_LLAMA_CPP_SOURCE", Path(sys.prefix) / "llama.cpp"))
    assert (folder / "conversion").is_dir(), f"{folder} lacks the converter: run `make test-tools`"
    return folder


@pytest.fixture(scope="session")
def llama_cpp_convert(llama_cpp_source, tmp_path_factory):
    from converter_support import Converter

    converter = Converter(llama_cpp_source, tmp_path_factory.mktemp("converter") / "log")
    yield converter
    converter.close()
