"""Finding, pulling, counting and removing a model's mmproj file and a folder's processor files."""

import os
import shutil
from pathlib import Path

import gguf
import model_support as support
import numpy as np
import pytest
import vision_models
from image_support import ImageDriver, Refused
from mock_hub import REPO, MockHub
from ollama_support import Machine, MockRegistry

SEES = 64


@pytest.fixture(scope="module")
def tiny(forerun, tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    support.save(support.random_model(), root / "folder")
    forerun.quantize(root / "folder", "q4_0", root / "m.gguf")
    return root


@pytest.fixture
def machine(build, tmp_path):
    return Machine(build, tmp_path / "home")


@pytest.fixture
def hub(machine):
    server = MockHub()
    machine.env["HF_ENDPOINT"] = server.url
    yield server
    server.close()


@pytest.fixture
def find(build, tmp_path):
    driver = ImageDriver(build.resolve(), tmp_path)
    return lambda model: driver.run("projector", model)[1].decode()


def fill(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.gguf").touch()
    return folder / f"{names.split()[0]}.gguf"


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("a-Q4_0 a-Q8_0 mmproj-F32 mmproj-BF16 mmproj-F16 mtp-a draft-b", "mmproj-F16"),
        ("a-Q8_0 mmproj-a-F16 mmproj-a-Q8_0", "mmproj-a-Q8_0"),
        ("a-Q4_0 a-F16 b-F16 mmproj-a-F16 mmproj-b-F16 mmproj-F16", "mmproj-a-F16"),
        ("a.i1-Q4_K_M b a.mmproj-Q8_0 b.mmproj-f16", "a.mmproj-Q8_0"),
        ("google_gemma-3-4b-it-Q4_0 x mmproj-gemma-3-4B-it-f16", "mmproj-gemma-3-4B-it-f16"),
        ("gemma-3-4b-it gemma-3-27b-it mmproj-model-f16-4B mmproj-27B", "mmproj-model-f16-4B"),
        ("a-7b-tuned b mmproj-a-7b", "mmproj-a-7b"),
        ("model other mmproj-model mmproj-other", "mmproj-model"),
        ("UD-Q4_K_XL/a-UD-Q4_K_XL-00001-of-00002 mmproj-F16", "mmproj-F16"),
        ("Q8_0/a-Q8_0 Q8_0/mmproj-F32 mmproj-F16", "Q8_0/mmproj-F32"),
        ("a b mmproj-b mmproj-F16", "mmproj-F16"),
        ("a", None),
        ("a mmproj-b", None),
        ("Qwen3-8B mmproj-Qwen3-VL-8B", None),
        ("a-14b a-4b mmproj-a-4b", None),
        ("mine/a mmproj-F16", None),
    ],
)
def test_a_projector_is_found_by_its_name(find, tmp_path, monkeypatch, names, wanted):
    model = fill(tmp_path / "models", names)
    monkeypatch.chdir(model.parent)
    for spelling in model, model.name, os.path.join("..", model.parent.name, model.name):
        assert find(spelling) == (str(tmp_path / f"models/{wanted}.gguf") if wanted else "")


@pytest.mark.parametrize(
    "names", ["a b mmproj-F16", "a-tuned a mmproj-a", "model mmproj-a mmproj-b"]
)
def test_a_doubtful_projector_is_not_taken(find, tmp_path, names):
    with pytest.raises(Refused, match="name the right one with `mmproj`") as caught:
        find(fill(tmp_path / "models", names))
    assert all(f"{name}.gguf" in str(caught.value) for name in names.split()[1:])


def test_a_projector_comes_and_goes_with_its_models(machine, hub, tiny, find):
    model = (tiny / "m.gguf").read_bytes()
    hub.files = {"a-Q4_0.gguf": model, "a-Q8_0.gguf": model + b"\0", "b-Q5_0.gguf": model + b"\0\0"}
    hub.files |= {"mmproj-a-F32.gguf": b"32", "mmproj-a-F16.gguf": b"a16", "mmproj-b.gguf": b"of b"}
    paths = [Path(machine.store("pull", f"{REPO}:{tag}")) for tag in ("Q4_0", "Q8_0", "Q5_0")]
    assert [Path(find(path)).read_bytes() for path in paths] == [b"a16", b"a16", b"of b"]
    assert not (paths[0].parent / "mmproj-a-F32.gguf").exists()
    sizes = {name: row["bytes"] - len(model) for name, row in machine.models("all").items()}
    assert sizes == {f"{REPO}:Q4_0": 3, f"{REPO}:Q8_0": 4, f"{REPO}:Q5_0": 6}

    assert machine.store("remove", f"{REPO}:Q4_0")["bytes"] == len(model)
    assert machine.store("remove", f"{REPO}:Q8_0")["bytes"] == len(model) + 4
    assert Path(find(paths[2])).exists()
    machine.store("remove", f"{REPO}:Q5_0")
    assert not paths[0].parents[2].exists()


@pytest.mark.parametrize(
    ("names", "wanted"),
    [
        ("a-Q4_0 a-Q8_0 mmproj-vit-large", "mmproj-vit-large"),
        ("a-Q4_0 b-Q8_0 mmproj-b", None),
        ("a-Q4_0 b-Q8_0 mmproj-F16", None),
        ("x/model-Q4_0 y/model-Q8_0 y/mmproj x/mmproj", "x/mmproj"),
        ("x/a-Q4_0 mmproj/mmproj-F16", "mmproj/mmproj-F16"),
    ],
)
def test_a_repository_gives_only_the_models_own(machine, hub, tiny, names, wanted):
    hub.files = {f"{name}.gguf": name.encode() for name in names.split()}
    hub.files[f"{names.split()[0]}.gguf"] = (tiny / "m.gguf").read_bytes()
    machine.store("pull", f"{REPO}:Q4_0")
    fetched = [path.read_text() for path in machine.home.rglob("mmproj*.gguf")]
    assert fetched == ([wanted] if wanted else [])


def test_a_copy_without_its_projector_opens_and_a_pull_completes_it(machine, hub, tiny, find):
    hub.files = {"a-Q4_0.gguf": (tiny / "m.gguf").read_bytes(), "mmproj-F16.gguf": b"eyes"}
    model = machine.store("pull", REPO)
    Path(find(model)).unlink()
    hub.requests.clear()
    machine.forerun("info", "-m", REPO)
    assert not hub.requests and machine.models()
    with pytest.raises(Refused, match=f"forerun pull {REPO}:a-Q4_0.gguf"):
        find(model)
    machine.store("pull", f"{REPO}:a-Q4_0.gguf")
    assert Path(find(model)).read_bytes() == b"eyes"


def test_a_tower_that_is_not_wanted_is_not_downloaded(machine, hub, tiny):
    hub.files = {"a-Q4_0.gguf": (tiny / "m.gguf").read_bytes(), "mmproj-F16.gguf": b"eyes"}
    machine.forerun("info", "-m", REPO, "--no-mmproj")
    assert [path.name for path in machine.home.rglob("*.gguf")] == ["a-Q4_0.gguf"]


def test_the_same_for_a_folders_processor_files(machine, hub, tiny):
    names = ["preprocessor_config.json", "processor_config.json"]
    hub.files = {path.name: path.read_bytes() for path in (tiny / "folder").iterdir()}
    hub.files |= dict.fromkeys(names, b"{}")
    folder = Path(machine.store("pull", REPO))
    for name in names:
        (folder / name).unlink()
    hub.requests.clear()
    machine.forerun("info", "-m", REPO)
    assert not hub.requests
    machine.store("pull", REPO)
    assert all((folder / name).exists() for name in names)


def test_the_same_for_ollamas_layer(machine, tiny, tmp_path, find):
    registry = MockRegistry(tmp_path / "registry")
    try:
        machine.env["FORERUN_REGISTRY"] = registry.url
        registry.store.add("m", tiny / "m.gguf", projector="eyes")
        machine.forerun("info", "-m", "ollama.com/library/m", "--no-mmproj")
        (manifest,) = machine.home.rglob("latest")
        machine.forerun("info", "-m", "m")
        with pytest.raises(Refused, match="pull the model again"):
            find(manifest)
        machine.store("pull", "m")
        assert Path(find(manifest)).read_bytes() == b"eyes"
    finally:
        registry.close()


def tower_file(path, kind, width):
    """Its header is enough to refuse it, and 6 MiB follow."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", kind)
    writer.add_uint32("clip.vision.projection_dim", width)
    writer.add_tensor("mm.0.weight", np.zeros((1536, 1024), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("pixtral", "unsupported vision tower 'pixtral'"),
        ("gemma3", "a gemma3 vision tower does not fit a llama model"),
        ("idefics3", "it was made for a model of width 7"),
    ],
)
def test_a_tower_that_cannot_run_is_not_downloaded(machine, hub, tiny, tmp_path, kind, cause):
    tower = tower_file(tmp_path / "tower", kind, 7)
    hub.files = {"a-Q4_0.gguf": (tiny / "m.gguf").read_bytes(), "mmproj-F16.gguf": tower}
    hub.faults = {"mmproj-F16.gguf": [{"cut": 2 << 20}]}  # going past this needs a second request
    assert cause in machine.forerun("pull", REPO, "--no-auto-draft").stderr
    assert len(hub.ranges("mmproj-F16.gguf")) == 1
    assert [path.name for path in machine.home.rglob("*.gguf")] == ["a-Q4_0.gguf"]
    assert not list(machine.home.rglob("*.incomplete")) and machine.models()


def test_nor_is_such_a_layer_of_ollamas(machine, tiny, tmp_path, find):
    registry = MockRegistry(tmp_path / "registry")
    try:
        machine.env["FORERUN_REGISTRY"] = registry.url
        tower_file(tmp_path / "tower", "mlp", 7)
        registry.store.add("m", tiny / "m.gguf", projector=tmp_path / "tower")
        assert "unsupported vision tower 'mlp'" in machine.forerun("pull", "m").stderr
        (manifest,) = machine.home.rglob("latest")
        with pytest.raises(Refused, match="says why it cannot run"):
            find(manifest)
    finally:
        registry.close()


def test_a_tower_that_runs_is_pulled_and_listed(machine, hub, tiny, llama_cpp_convert):
    root = machine.home / "models"
    folder = vision_models.save("smolvlm", vision_models.make("smolvlm"), root / "folder")
    for name in "a", "b", "c":
        shutil.copy(tiny / "m.gguf", root / f"{name}.gguf")
    shutil.copy(llama_cpp_convert.projector(folder), root / "mmproj-a.gguf")
    (root / "mmproj-b.gguf").write_text("damaged")
    rows = machine.models(f"dir={root}")
    sees = {name: bool(row["abilities"] & SEES) for name, row in rows.items()}
    assert sees == {"folder": True, "a": True, "b": False, "c": False}

    hub.files = {name: (root / name).read_bytes() for name in ("a.gguf", "mmproj-a.gguf")}
    machine.store("pull", REPO)
    assert [bool(row["abilities"] & SEES) for row in machine.models().values()] == [True]
