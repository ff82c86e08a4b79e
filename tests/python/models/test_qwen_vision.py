"""Qwen's towers, and its answers about pictures, against transformers in float32."""

import functools
import shutil
import struct

import gguf
import numpy as np
import pytest
import qwen_vision_models as qwen
import torch
from image_support import picture
from model_support import Gguf, edit_json, edit_tensors, log_softmax, relative_error
from PIL import Image
from server_support import Server
from vision_models import as_request, edit_tower_settings, run_tower

F16_ROUNDING = 0.005  # of the keys and values
CHAT = "/v1/chat/completions"
TOWERS = ["qwen2-vl", "qwen25-vl", "qwen3-vl", "qwen35"]
# Neither side of the first divides into windows. Learned positions are stretched along one side of
# the second, and squeezed along the other.
PICTURES = [picture(310, 250), picture(30, 2100, seed=1)]


class Sample:
    def __init__(self, name, folder, convert):
        self.name, self.model, self.convert = name, qwen.make(name), convert
        self.folder = qwen.save(name, self.model, folder / "folder")
        self.files = folder / "gguf"

    @functools.cached_property
    def rows(self):
        return [qwen.reference_rows(self.name, self.model, each) for each in PICTURES]

    @functools.cached_property
    def text(self):
        """The tests' conversion does not mark special tokens."""
        self.convert(self.folder)
        file = Gguf(self.folder / "plain.gguf")
        types, kinds = "tokenizer.ggml.token_type", gguf.GGUFValueType
        file.keys[types] = [1] * qwen.START + [3] * len(qwen.MARKS)
        file.kinds[types] = [kinds.ARRAY, kinds.INT32]
        self.files.mkdir(exist_ok=True)
        return file.write(self.files / "model.gguf")

    @functools.cached_property
    def mmproj(self):
        """Beside the model, where it is found."""
        return self.convert.projector(self.folder).rename(self.text.with_name("mmproj-model.gguf"))


@pytest.fixture(scope="module")
def sample(tmp_path_factory, llama_cpp_convert):
    return functools.cache(
        lambda name: Sample(name, tmp_path_factory.mktemp(name), llama_cpp_convert)
    )


@pytest.fixture
def encode(build, tmp_path):
    def run(model, projector="-", image=PICTURES[0]):
        image.save(tmp_path / "picture.png")
        done, out = run_tower(build, model, projector, tmp_path / "picture.png")
        return done.stderr if done.returncode else np.fromfile(out, np.float32)

    return run


def check(found, expected, bound=F16_ROUNDING):
    assert not isinstance(found, str), found
    width = expected.shape[-1]
    assert relative_error(found.reshape(-1, width), expected.reshape(-1, width)) < bound


@pytest.mark.parametrize("name", TOWERS)
def test_a_tower_matches_both_ways(encode, sample, name):
    own = sample(name)
    for image, expected in zip(PICTURES, own.rows, strict=True):
        check(encode(own.folder, "-", image), expected)
        check(encode(own.text, own.mmproj, image), expected)


@pytest.mark.parametrize("name", qwen.MODELS)
def test_an_answer_about_two_pictures_matches_both_ways(build, sample, name):
    """Passes end inside both pictures. One is wide and one tall, so that the text after each goes
    on from another axis."""
    own = sample(name)
    parts = ["the token", PICTURES[0], " and the", picture(190, 400, seed=2), " it's 123"]
    request = as_request(parts, max_tokens=6, temperature=0, logprobs=True, top_logprobs=10)
    request |= {"ignore_eos": True}
    reference = functools.cache(lambda *ids: qwen.reference_answer(name, own.model, parts, [*ids]))
    for model in (own.folder, own.mmproj.with_name("model.gguf")):
        with Server(build, model, "-ub", 48) as server:
            status, reply, _ = server.wait_until_ready().request("POST", CHAT, request)
        assert status == 200, reply
        steps = reply["choices"][0]["logprobs"]["content"]
        length, logits = reference(*(step["id"] for step in steps))
        assert (reply["usage"]["prompt_tokens"], len(steps)) == (length, 6)
        for step, expected in zip(steps, log_softmax(logits), strict=True):
            ids, found = zip(*((t["id"], t["logprob"]) for t in step["top_logprobs"]), strict=True)
            assert np.abs(found - expected[list(ids)]).max() < 0.01


def test_a_photo_too_large_for_the_context_is_refused_with_the_remedy(
    build, forerun, sample, tmp_path
):
    folder, photo = sample("qwen3-vl").folder, Image.new("1", (4032, 3024))
    photo.save(tmp_path / "photo.png")
    said = forerun.call("run", folder, "--image", tmp_path / "photo.png", "-c", 256)[2]
    assert "--image-max-tokens may shorten its images" in said
    request = as_request([photo], max_tokens=1)
    with Server(build, folder, "-c", 256) as server:
        said = server.wait_until_ready().post("/v1/chat/completions", request, 400)["error"]
    assert f"its images take {126 * 94}, which --image-max-tokens may lower" in said["message"]
    with Server(build, folder, "-c", 256, "--image-max-tokens", 64) as server:
        server.wait_until_ready().post("/v1/chat/completions", request)


def test_a_projector_in_q8_0_keeps_the_rows_that_do_not_divide_as_floats(encode, sample):
    own = sample("qwen25-vl")
    path = own.convert.projector(own.folder, "q8_0")
    kinds = [Gguf(path).tensors[f"v.blk.0.ffn_{part}.weight"][1].name for part in ("up", "down")]
    assert kinds == ["Q8_0", "F16"]
    check(encode(own.text, path), own.rows[0], bound=0.08)


@pytest.mark.parametrize(
    ("name", "tower"),
    [
        ("qwen25-vl", {"window_size": 84, "fullatt_block_indexes": [2]}),
        ("qwen3-vl", {"deepstack_visual_indexes": [2, 0], "hidden_act": "gelu"}),
    ],
)
def test_settings_that_only_a_folder_can_state(encode, tmp_path, name, tower):
    model = qwen.make(name, tower)
    folder = qwen.save(name, model, tmp_path / "folder")
    check(encode(folder), qwen.reference_rows(name, model, PICTURES[0]))


@pytest.mark.parametrize("root", ["visual.", "model.visual."])
def test_qwen25_vl_with_the_few_settings_that_later_folders_state(encode, sample, tmp_path, root):
    folder = shutil.copytree(sample("qwen25-vl").folder, tmp_path / "copy")
    edit_json(folder / "config.json", vision_config=qwen.QWEN25 | {"in_chans": 3})

    def rename(key):
        return root + key.split("visual.")[1] if "visual." in key else key

    edit_tensors(folder, lambda all: {rename(key): value for key, value in all.items()})
    check(encode(folder), sample("qwen25-vl").rows[0])


def renamed(tensors, *pairs):
    for old, new in pairs:
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    return tensors


def test_a_projector_from_llama_cpps_first_converter(encode, sample, tmp_path):
    """It has up and down the wrong way round, a dummy table, and no width for the MLPs."""
    own = sample("qwen2-vl")
    file = Gguf(own.mmproj)
    file.tensors = renamed(file.tensors, ("_up", "_was"), ("_down", "_up"), ("_was", "_down"))
    file.tensors["v.position_embd.weight"] = np.zeros((10, 10), "f4"), gguf.GGMLQuantizationType.F32
    file.keys |= {"clip.vision.feed_forward_length": 0, "clip.has_qwen2vl_merger": True}
    file.keys |= {"clip.use_silu": False, "clip.use_gelu": False}
    check(encode(own.text, file.write(tmp_path / "early.gguf")), own.rows[0])


def test_an_empty_list_of_full_layers_in_gguf_means_the_usual_ones(encode, sample, tmp_path):
    own = sample("qwen25-vl")
    file, key = Gguf(own.mmproj), "clip.vision.fullatt_block_indexes"
    file.keys[key] = [0x5EED5EED]
    path = file.write(tmp_path / "empty.gguf")
    one = struct.pack("<QI", 1, 0x5EED5EED)  # gguf writes no empty list, and padding hides the gap
    data = path.read_bytes()
    assert data.count(one) == 1
    start = gguf.GGUFReader(path).data_offset
    head = data[:start].replace(one, struct.pack("<Q", 0))
    path.write_bytes(head + bytes(4) + data[start:])
    check(encode(own.text, path), own.rows[0])


def test_activations_beyond_the_range_of_f16(encode, sample, tmp_path):
    """The real Qwen2.5-VL has them. Each of these factors is undone by the next matrix."""
    own, large = sample("qwen25-vl"), 2.0**20
    thirds = torch.tensor([1 / large, large, large]).repeat_interleave(160)
    factors = {"attn.qkv.weight": thirds[:, None], "attn.qkv.bias": thirds}
    factors |= {"up_proj.weight": large, "up_proj.bias": large}
    factors |= {"attn.proj.weight": 1 / large, "down_proj.weight": 1 / large}

    def scale(name, tensor):
        factor = next((f for end, f in factors.items() if name.endswith(end)), 1)
        return tensor * factor if "visual.blocks" in name else tensor

    folder = shutil.copytree(own.folder, tmp_path / "copy")
    edit_tensors(folder, lambda all: {name: scale(name, value) for name, value in all.items()})
    check(encode(folder), own.rows[0])


def as_ollama_names_it(own):
    """The tower's tensors and keys, as Ollama's converter derives them from the folder."""
    tower = own.model.config.vision_config
    tensors = {f"v.{k}": v.numpy() for k, v in own.model.model.visual.state_dict().items()}
    patches = tensors.pop("v.patch_embed.proj.weight")
    for name in [name for name in tensors if ".attn.qkv." in name]:
        for part, rows in zip("qkv", np.split(tensors.pop(name), 3), strict=True):
            tensors[name.replace("attn.qkv", f"attn_{part}")] = rows
    tensors = renamed(tensors, ("blocks", "blk"), ("attn.proj", "attn_out"))
    keys = {"block_count": tower.depth, "embedding_length": tower.hidden_size, "num_channels": 3}
    keys |= {"attention.head_count": 2, "patch_size": tower.patch_size, "spatial_merge_size": 2}
    keys |= {"attention.layer_norm_epsilon": 1e-6, "rope.freq_base": 1e4, "temporal_patch_size": 2}
    if own.name == "qwen25-vl":
        tensors |= {f"v.patch_embd_{i}.weight": patches[:, :, i].copy() for i in range(2)}
        parts = [(f"mlp.{part}_proj", f"ffn_{part}") for part in ("gate", "up", "down")]
        tensors = renamed(tensors, ("norm1", "ln1"), ("norm2", "ln2"), *parts)
        keys |= {"spatial_patch_size": 14, "window_size": 112, "fullatt_block_indexes": [1, 3]}
    else:
        tensors["v.patch_embed.weight"] = patches.reshape(-1, *patches.shape[2:])
        tensors = renamed(tensors, ("embed.proj", "embed"), ("merger_list", "merger"))
        keys |= {"shortest_edge": 65536, "longest_edge": 16777216, "image_mean": [0.5] * 3}
        keys |= {"deepstack_visual_indexes": [0, 2]} if own.name == "qwen3-vl" else {}
    return tensors, keys


@pytest.mark.parametrize(
    ("name", "architecture"),
    [("qwen25-vl", "qwen25vl"), ("qwen3-vl", "qwen3vl"), ("qwen35", "qwen35")],
)
def test_ollamas_combined_files(forerun, encode, sample, tmp_path, name, architecture):
    file, (tensors, keys) = Gguf(sample(name).text), as_ollama_names_it(sample(name))
    before = file.keys["general.architecture"]
    if name == "qwen25-vl":
        sections = file.keys.pop(f"{before}.rope.dimension_sections")
        file.keys[f"{before}.rope.mrope_section"] = sections[:3]
    file.keys = renamed(file.keys, (f"{before}.", f"{architecture}."))
    file.keys |= {f"{architecture}.vision.{key}": value for key, value in keys.items()}
    file.keys["general.architecture"] = architecture
    file.tensors |= {key: (value, gguf.GGMLQuantizationType.F32) for key, value in tensors.items()}
    path = file.write(tmp_path / "combined.gguf")
    check(encode(path), sample(name).rows[0])
    again = forerun.quantize(path, "f32", tmp_path / "again.gguf")
    check(encode(again, tmp_path / "mmproj-again.gguf"), sample(name).rows[0])
    assert np.array_equal(*(forerun.logits(own, [1, 2, 3]) for own in (path, sample(name).text)))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("qwen25-vl", {"window_size": 20}, "window_size is less than a token's 28 pixels"),
        ("qwen25-vl", {"fullatt_block_indexes": [-1]}, "is not a list of layers' numbers"),
        ("qwen25-vl", {"num_heads": 3}, "cannot have 3 heads"),
        (
            "qwen3-vl",
            {"deepstack_visual_indexes": [0]},
            "merger_list.1.linear_fc1.bias has no place",
        ),
        ("qwen3-vl", {"deepstack_visual_indexes": [0, 1, 2]}, "list.2.norm.weight is missing"),
        ("qwen3-vl", {"window_size": 112}, "window_size is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_settings(encode, sample, tmp_path, name, changes, message):
    folder = shutil.copytree(sample(name).folder, tmp_path / "copy")
    edit_tower_settings(folder, **changes)
    assert message in encode(folder)
