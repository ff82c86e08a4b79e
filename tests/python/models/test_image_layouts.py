"""Each family's sizes, pixels and prompt text, against transformers' processors."""

import json
import random

import gguf
import numpy as np
import pytest
import transformers
from image_support import LIMIT, NOT_FOUND, ImageDriver, Refused, picture, saved
from tokenizers import Tokenizer, models

IDEFICS3, QWEN2, QWEN3, GEMMA3, GEMMA4 = range(5)
HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def tiled(longest, side, **more):
    return {"size": {"longest_edge": longest}, "max_image_size": {"longest_edge": side}, **more}


def ranged(least, most, **more):
    return {"size": {"shortest_edge": least, "longest_edge": most}, **more}


def square(side, **more):
    return {"size": {"height": side, "width": side}, **more}


# transformers' name, our tower (kind, patch, merge, side), and the image processor's settings.
CASES = {
    "smolvlm": ("Idefics3", (IDEFICS3, 16, 4, 128), tiled(512, 128)),
    "uneven tiles": ("Idefics3", (IDEFICS3, 14, 2, 56), tiled(150, 56, resample=3)),
    "no tiles": ("Idefics3", (IDEFICS3, 16, 2, 64), tiled(256, 64, do_image_splitting=False)),
    "own size": ("Idefics3", (IDEFICS3, 16, 4, 192), tiled(256, 192, do_resize=False)),
    "qwen2.5": ("Qwen2_5_VL", (QWEN2, 14, 2, 0), {"min_pixels": 3136, "max_pixels": 99999}),
    "qwen3": ("Qwen3VL", (QWEN3, 16, 2, 0), ranged(65536, 200000, patch_size=16, **HALF)),
    "gemma3": ("Gemma3", (GEMMA3, 14, 4, 224), square(224)),
    "raw": ("Gemma3", (GEMMA3, 14, 2, 112), square(112, do_rescale=False, image_mean=9.0)),
    "gemma4": ("Gemma4", (GEMMA4, 4, 3, 0), {"patch_size": 4}),
    "unified": ("Gemma4Unified", (GEMMA4, 12, 1, 0), {"patch_size": 4, "max_soft_tokens": 70}),
}
PUBLISHED = {
    "smolvlm": ("Idefics3", (IDEFICS3, 16, 4, 512), tiled(2048, 512)),
    "qwen2.5": ("Qwen2_5_VL", (QWEN2, 14, 2, 0), ranged(3136, 4096 * 28**2)),
    "qwen3": ("Qwen3VL", (QWEN3, 16, 2, 0), ranged(65536, 4096 * 32**2, patch_size=16, **HALF)),
    "gemma3": ("Gemma3", (GEMMA3, 14, 4, 896), square(896)),
    "gemma4": ("Gemma4", (GEMMA4, 16, 3, 0), {}),
}
TOKENS = {
    "Gemma3": ("<start_of_image>", "<image_soft_token>", "<end_of_image>"),
    "Gemma4": ("<|image>", "<|image|>", "<image|>"),
}


@pytest.fixture
def driver(build, tmp_path):
    return ImageDriver(build, tmp_path)


def make_processor(name, tower, settings):
    """With a tokenizer that knows only the names of its special tokens."""
    is_qwen = name.startswith("Qwen")
    images = getattr(transformers, f"{'Qwen2VL' if is_qwen else name}ImageProcessor")(**settings)
    names = ("boi_token", "image_token", "eoi_token")
    tokens = dict(zip(names, TOKENS.get(name[:6], ()), strict=False))
    words = Tokenizer(models.WordLevel({"?": 0}, "?"))
    parts = {
        "image_processor": images,
        "tokenizer": transformers.PreTrainedTokenizerFast(
            tokenizer_object=words, extra_special_tokens=tokens
        ),
    }
    count = (tower[3] // tower[1] // tower[2]) ** 2
    if name in ("Idefics3", "Gemma3"):
        parts["image_seq_len" if name == "Idefics3" else "image_seq_length"] = count
    elif is_qwen:
        parts["video_processor"] = transformers.Qwen2VLVideoProcessor()
    else:
        parts["video_processor"] = getattr(transformers, f"{name}VideoProcessor")()
        parts["feature_extractor"] = getattr(transformers, f"{name}AudioFeatureExtractor")()
    return getattr(transformers, f"{name}Processor")(**parts)


def views_of(inputs, tower):
    """Undoes a processor's cutting into patches. Each view is [row][column][colour]."""
    kind, patch, merge, _ = tower
    values = inputs["pixel_values"].numpy()
    if kind in (IDEFICS3, GEMMA3):
        return list(values.reshape(-1, *values.shape[-3:]).transpose(0, 2, 3, 1))
    if kind == GEMMA4:
        columns, rows = inputs["image_position_ids"][0].numpy().max(axis=0) + 1
        patches = values[0, : rows * columns].reshape(rows, columns, patch, patch, 3)
        return [patches.transpose(0, 2, 1, 3, 4).reshape(rows * patch, columns * patch, 3)]
    _, rows, columns = inputs["image_grid_thw"][0].tolist()
    patches = values.reshape(rows // merge, columns // merge, merge, merge, 3, 2, patch, patch)
    still = patches[:, :, :, :, :, 0].transpose(0, 2, 5, 1, 3, 6, 4)
    return [still.reshape(rows * patch, columns * patch, 3)]


def compare(driver, model, processor, tower, image):
    more = {"return_row_col_info": True} if tower[0] == IDEFICS3 else {}
    inputs = processor.image_processor([image], return_tensors="pt", **more)
    reply, output = driver.run("layout", saved(image, "PNG", compress_level=0), model, *tower)
    assert reply["text"] == processor.replace_image_token(inputs, 0)
    assert reply["marker"] == processor.image_token
    wanted = views_of(inputs, tower)
    assert reply["views"] == [[view.shape[1], view.shape[0]] for view in wanted]
    levels = np.frombuffer(output, np.float32, 3 * 256).reshape(3, 256)
    ours = levels[
        np.arange(3), np.frombuffer(output, np.uint8, offset=levels.nbytes).reshape(-1, 3)
    ]
    assert np.array_equal(ours, np.concatenate([view.reshape(-1, 3) for view in wanted]))


def seeded_sizes(count, most):
    draw = random.Random(count)
    return [tuple(round(most ** draw.random()) for _ in range(2)) for _ in range(count)]


@pytest.mark.parametrize("case", CASES)
def test_folders_give_transformers_pixels_and_text(driver, tmp_path, case):
    _, tower, _ = CASES[case]
    processor = make_processor(*CASES[case])
    processor.save_pretrained(tmp_path)
    sizes = [(1, 1), (2, 399), (1500, 8), (224, 224), (128, 64), (901, 677), *seeded_sizes(4, 199)]
    for seed, size in enumerate(sizes):
        compare(driver, tmp_path, processor, tower, picture(*size, seed=seed))

    keys = tmp_path / "mmproj.gguf"
    keys.write_bytes(driver.run("keys", "-", tmp_path, *tower)[1])
    compare(driver, keys, processor, tower, picture(300, 200))


def write_keys(path, keys, architecture="clip"):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{architecture}.vision.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("case", PUBLISHED)
def test_a_silent_gguf_file_gets_the_published_settings(driver, tmp_path, case):
    model = write_keys(tmp_path / "mmproj.gguf", {})
    compare(driver, model, make_processor(*PUBLISHED[case]), PUBLISHED[case][1], picture(640, 157))


def test_gguf_keys_are_obeyed(driver, tmp_path):
    colours = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
    pixels = {"image_min_pixels": 9000, "image_max_pixels": 20000}
    older = {"min_pixels": 9000, "max_pixels": 20000}
    for name, tower, settings, keys in [
        ("Idefics3", (IDEFICS3, 16, 2, 64), tiled(128, 64), {"preproc_image_size": 128}),
        ("Qwen2_5_VL", (QWEN2, 14, 2, 0), ranged(9000, 20000), pixels),
        ("Qwen2_5_VL", (QWEN2, 14, 2, 0), ranged(9000, 20000), older),
        ("Qwen3VL", (QWEN3, 14, 2, 0), ranged(9000, 20000), ranged(9000, 20000)["size"]),
    ]:
        architecture = "qwen3vl" if name == "Qwen3VL" else "clip"  # as in Ollama's files
        model = write_keys(tmp_path / "mmproj.gguf", keys | colours, architecture)
        processor = make_processor(name, tower, settings | colours)
        for size in (30, 20), (300, 200):
            compare(driver, model, processor, tower, picture(*size))


@pytest.mark.parametrize(
    ("keys", "tokens"),
    [
        ({}, 4096),
        ({"image_max_pixels": 16384 * 28**2}, 16384),
        ({"image_min_pixels": 2016**2}, 5184),
    ],
)
def test_qwen_has_llama_cpps_limit_only_where_none_is_stated(driver, tmp_path, keys, tokens):
    model = write_keys(tmp_path / "mmproj.gguf", keys)
    [(width, height)] = driver.run("layout", "8064x8064", model, QWEN2, 14, 2, 0)[0]["views"]
    assert width * height == tokens * 28**2


def test_sizes_of_pictures_too_large_to_make(driver, tmp_path):
    from transformers.models.gemma4.image_processing_gemma4 import get_aspect_ratio_preserving_size
    from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

    model = write_keys(tmp_path / "mmproj.gguf", {})
    tiles = transformers.Idefics3ImageProcessor(**PUBLISHED["smolvlm"][2])
    edges = [(65536, 1), (1, 65536), (8064, 6048), (8192, 8192), (2001, 10), (48, 80), (80, 112)]
    for width, height in [*edges, *seeded_sizes(40, 8192)]:

        def views(case, size=f"{width}x{height}"):
            return driver.run("layout", size, model, *PUBLISHED[case][1])[0]["views"]

        assert len(views("smolvlm")) == tiles.get_number_of_image_patches(height, width)[0]
        wanted = get_aspect_ratio_preserving_size(height, width, 16, 280 * 9, 3)
        assert views("gemma4") == [list(wanted[::-1])]
        try:
            wanted = smart_resize(height, width, 32, 65536, 4096 * 32**2)
        except ValueError:
            with pytest.raises(Refused, match="200 times") as caught:
                views("qwen3")
            assert caught.value.status == LIMIT
        else:
            assert views("qwen3") == [list(wanted[::-1])]


@pytest.mark.parametrize(
    ("case", "setting"),
    [
        ("gemma3", {"do_pan_and_scan": True}),
        ("gemma3", {"size": {"height": 224, "width": 224}}),
        ("gemma3", {"image_std": [0, 1, 1]}),
        ("gemma4", {"max_soft_tokens": -1}),
        ("gemma4", {"pooling_kernel_size": 2}),
        ("qwen3", {"do_resize": False}),
        ("qwen3", {"merge_size": 1}),
        ("smolvlm", {"resample": 0}),
        ("smolvlm", {"image_mean": [0.5, 0.5]}),
        ("smolvlm", {"do_image_splitting": "no"}),
        ("smolvlm", {"image_processor_type": "SiglipImageProcessor"}),
    ],
)
def test_a_setting_that_is_not_obeyed_is_named(driver, tmp_path, case, setting):
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(setting))
    with pytest.raises(Refused, match=next(iter(setting)).replace("size", "(size|height)")):
        driver.run("layout", "9x9", tmp_path, *PUBLISHED[case][1])


def test_a_folder_without_settings_is_not_guessed_at(driver, tmp_path):
    with pytest.raises(Refused, match=r"no preprocessor_config\.json") as caught:
        driver.run("layout", "9x9", tmp_path, *PUBLISHED["smolvlm"][1])
    assert caught.value.status == NOT_FOUND
