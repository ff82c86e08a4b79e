"""--device cuda through the command, on the host's stand-in for the driver."""

import json
import os
import re
from dataclasses import replace

import assistant_support
import block_support
import gguf
import head_support
import model_support as support
import numpy as np
import pytest
import random_gguf

ANSWER = ("--raw", "-p", "the token the token the", "-n", 5, "--seed", 1, "--ignore-eos")
GUESSES = ("--spec", "ngram", "--draft-min", 2, "--draft-max", 2)


@pytest.fixture(scope="module")
def on_gpu(forerun, stand_in):
    def run(*arguments, status=0, **settings):
        env = {f"CUDA_STANDIN_{name.upper()}": str(value) for name, value in settings.items()}
        env["LD_LIBRARY_PATH"] = stand_in
        return forerun(*arguments, "--device", "cuda", "-t", 1, status=status, env=env)

    return run


def saved(folder, **settings):
    return support.save(support.random_model(num_hidden_layers=3, **settings), folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Each layer takes 3 MiB, and so do 1,536 tokens of its KV."""
    sizes = {"num_key_value_heads": 4, "head_dim": 128, "intermediate_size": 3400}
    return saved(tmp_path_factory.mktemp("wide"), max_position_embeddings=8192, **sizes)


def bits(done):
    answer = json.loads(done.stdout)
    return answer["tokens"], answer["logprobs"]


@pytest.mark.parametrize("tied", [False, True])
def test_every_split_gives_the_bits_of_the_cpu(forerun, on_gpu, tmp_path, tied):
    folder = saved(tmp_path, tie_word_embeddings=tied)
    command = ("run", "-m", folder, "--quant", "q8_0", "--json", *ANSWER, *GUESSES)
    expected = bits(forerun(*command))
    for layers in (2, "all") if tied else (1, 99):
        assert bits(on_gpu(*command, "-ngl", layers)) == expected


@pytest.mark.parametrize(
    ("kind", "name", "layers"),
    [
        (head_support, "eagle3", 2),
        (head_support, "eagle2", 1),
        (head_support, "glm4-moe", -1),
        (assistant_support, "clusters", 1),  # it reads pages on both sides
        (block_support, "dflash-windows", -1),
        (block_support, "dspark", 2),
        (block_support, "dflash2", -1),
    ],
)
def test_a_head_guesses_as_on_the_cpu(build, stand_in, tmp_path, monkeypatch, kind, name, layers):
    head = kind.library(tmp_path)(name)
    texts = [(3, head_support.TEXTS[0][1][:7])]
    expected = head_support.drafted(build, head.model, head.draft, texts=texts)
    monkeypatch.setenv("LD_LIBRARY_PATH", stand_in)
    monkeypatch.setenv("TEST_DEVICE", "cuda")
    monkeypatch.setenv("TEST_GPU_LAYERS", str(layers))
    found = head_support.drafted(build, head.model, head.draft, texts=texts)
    assert len(found) == len(expected) > 3
    for ours, theirs in zip(found, expected, strict=True):
        assert np.array_equal(ours["logits"], theirs["logits"], equal_nan=True)


def test_a_draft_model_guesses_for_a_split_one(forerun, on_gpu, model, tmp_path):
    mixture = support.save(support.random_model("Mixtral", num_local_experts=4), tmp_path)
    guesses = ("-md", mixture, "--spec", "model", "--draft-min", 1, "--draft-max", 1)
    command = ("run", "-m", model, "-c", 64, "--json", *ANSWER, *guesses)
    split = on_gpu(*command, "-ngl", 1)
    assert bits(split) == bits(forerun(*command))
    assert "1 of 3 layers" in split.stderr and json.loads(split.stdout)["timings"]["draft_n"] > 0


def test_info_and_bench_name_the_device(forerun, on_gpu, model):
    def info(*flags):
        return json.loads(on_gpu("info", "-m", model, "--json", *flags).stdout)

    whole, split, none = info(), info("-ngl", 1), info("-ngl", 0)
    assert [found["gpu_layers"] for found in (whole, split, none)] == [3, 1, 0]
    assert whole["weight_bytes"] <= whole["device_bytes"] < 1.01 * whole["weight_bytes"]
    assert none["device_bytes"] == 0 < split["device_bytes"] < whole["device_bytes"] / 2
    assert (whole["device"], none["device"]) == ("host stand-in", "cpu")
    assert "3 of 3 layers on host stand-in" in on_gpu("info", "-m", model).stdout
    assert forerun.json("info", "-m", model, "-ngl", 2)["device"] == "cpu"
    sizes = ("--rows", "1,3", "--prefill", 4, "--repeats", 1)
    timed = json.loads(on_gpu("bench", "-m", model, "--json", *sizes, mib=160).stdout)
    assert timed["device"] == "host stand-in" and list(timed["pass_ms"]) == ["1", "3"]


def needed_mib(on_gpu, model, context):
    """The least memory that the stand-in must have, from what it says when it has too little."""
    message = on_gpu("info", "-m", model, "-c", context, status=1, mib=64).stderr
    return int(re.search(r"needs (\d+) MiB on host stand-in", message)[1]) * 16 / 15


def test_a_model_that_does_not_fit_is_told_what_would(on_gpu, wide):
    mib = int(needed_mib(on_gpu, wide, 3072)) - 4
    message = on_gpu("info", "-m", wide, "-c", 3072, "-ngl", "all", status=1, mib=mib).stderr
    assert "-ngl 2 would fit" in message
    context = int(re.search(r"-c (\d+) would fit", message)[1])
    on_gpu("info", "-m", wide, "-c", 3072, "-ngl", 2, mib=mib)
    on_gpu("info", "-m", wide, "-c", context + 64, "-ngl", 3, status=1, mib=mib)
    assert (
        json.loads(on_gpu("info", "-m", wide, "--json", "-ngl", 3, mib=mib).stdout)["context"]
        == context
    )
    on_gpu("run", "-m", wide, "-c", context, "-ngl", 3, "--raw", "-p", "the", "-n", 1, mib=mib)


def test_the_page_table_of_a_long_context_is_counted(on_gpu, tmp_path):
    """It has 8 bytes for each row and page, here 512 MiB, while this model's KV is small."""
    folder = saved(tmp_path, max_position_embeddings=1 << 20, num_key_value_heads=1)
    command = ("run", "-m", folder, "-ngl", "all", "-ub", 2048, "--raw", "-p", "a", "-n", 1)
    on_gpu(*command, "--spec", "none", mib=480)


def test_a_model_that_does_not_fit_splits_by_itself(forerun, on_gpu, wide):
    mib = int(needed_mib(on_gpu, wide, 3072)) - 4
    command = ("run", "-m", wide, "-c", 3072, "--json", "--raw", "-p", "the", "-n", 2, "--seed", 1)
    split = on_gpu(*command, mib=mib)
    assert re.search(r"2 of 3 layers on host stand-in \(.*\), and 1 on the CPU", split.stderr)
    assert bits(split) == bits(forerun(*command))


def test_an_adapter_takes_its_room_from_the_context_or_the_layers(on_gpu, wide, tmp_path):
    adapter = tmp_path / "adapter.gguf"
    writer = gguf.GGUFWriter(adapter, "llama")
    writer.add_string("adapter.type", "lora")
    for name in ("blk.1.ffn_up.weight", "blk.2.ffn_up.weight"):  # 1.7 MiB each
        writer.add_tensor(f"{name}.lora_a", np.zeros((128, 64), np.float32))
        writer.add_tensor(f"{name}.lora_b", np.zeros((3400, 128), np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    mib = int(needed_mib(on_gpu, wide, 3072)) + 2
    command = ("run", "-m", wide, "-c", 3072, "--raw", "-p", "a", "-n", 1, "--spec", "none")
    assert "3 of 3 layers" in on_gpu(*command, mib=mib).stderr
    assert "2 of 3 layers" in on_gpu(*command, "--lora", adapter, mib=mib).stderr
    refusal = on_gpu(*command, "--lora", adapter, "-ngl", 3, mib=mib, status=1).stderr
    assert int(re.search(r"-c (\d+) would fit", refusal)[1]) < 3072


def sparse_model(folder, shape, experts=0, chosen=0, mtp=False):
    """A file of a real model's size, without weights. Each expert is a feed-forward block."""
    path = folder / "sparse.gguf"
    writer = gguf.GGUFWriter(path, shape.architecture)
    shape = replace(shape, vocabulary=512)
    random_gguf.add_settings(writer, replace(shape, layers=shape.layers + mtp))
    random_gguf.add_tokenizer(writer, shape.vocabulary)
    tensors = list(random_gguf.tensors(shape))
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(chosen)
        tensors = [
            replace(t, name=t.name.replace(".weight", "_exps.weight"), shape=(experts, *t.shape))
            if re.search("ffn_(gate|up|down)", t.name)
            else t
            for t in tensors
        ]
        routers = (f"blk.{i}.ffn_gate_inp.weight" for i in range(shape.layers))
        tensors += [random_gguf.Tensor(name, (experts, shape.width)) for name in routers]
    if mtp:
        writer.add_nextn_predict_layers(1)
        own = [
            *random_gguf.layer(shape, shape.layers - 1),
            random_gguf.Tensor("nextn.eh_proj.weight", (shape.width, 2 * shape.width)),
            *(
                random_gguf.Tensor(f"nextn.{n}norm.weight", (shape.width,))
                for n in ("e", "h", "shared_head_")
            ),
        ]
        tensors += [replace(t, name=f"blk.{shape.layers}.{t.name}") for t in own]
    total = 0
    for t in tensors:
        block, block_bytes = gguf.GGML_QUANT_SIZES[t.kind]
        size = int(np.prod(t.shape)) // block * block_bytes
        writer.add_tensor_info(t.name, t.shape, np.dtype(np.float32), size, t.kind)
        total += size + 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + total)
    return path


@pytest.fixture
def plan(on_gpu):
    def info(path, gib, *flags, host_gib=32):
        limits = ("--gpu-memory-mib", int(gib * 1024), "--memory-mib", host_gib * 1024)
        return json.loads(on_gpu("info", "-m", path, "--json", *limits, *flags).stdout)

    return info


def test_a_large_hybrid_fills_each_card_and_leaves_its_drafter_room(plan, tmp_path_factory):
    shapes = random_gguf.SHAPES
    shape = replace(shapes["qwen3.5-27b"], layers=64)
    hybrid = sparse_model(tmp_path_factory.mktemp("27b"), shape)
    for gib in (7, 11, 14):
        found = plan(hybrid, gib)
        assert found["context"] == 8192 and found["gpu_layers"] < 64
        assert gib - 2 < found["device_bytes"] / 2**30 < gib - 0.5  # the rest is KV and states
    assert plan(hybrid, 16)["gpu_layers"] == 64
    assert plan(hybrid, 14, "-c", 65536)["gpu_layers"] < found["gpu_layers"]
    assert plan(hybrid, 14, "-ub", 2048)["gpu_layers"] < found["gpu_layers"]
    with_head = sparse_model(tmp_path_factory.mktemp("mtp"), shape, mtp=True)
    assert plan(with_head, 14)["gpu_layers"] < plan(with_head, 14, "--spec", "none")["gpu_layers"]
    draft = sparse_model(tmp_path_factory.mktemp("draft"), shapes["qwen3-1.7b"])
    assert plan(hybrid, 14, "-md", draft)["device_bytes"] < found["device_bytes"] - 800e6


def test_a_model_gives_up_its_embedding_and_some_context_before_a_layer(plan, tmp_path):
    model = sparse_model(tmp_path, random_gguf.SHAPES["qwen3-8b"])
    roomy, tight, short = (plan(model, gib) for gib in (7, 5, 4.5))
    assert roomy["gpu_layers"] == tight["gpu_layers"] == 36 > short["gpu_layers"]
    assert roomy["context"] > short["context"] == 8192 > tight["context"] >= 4096
    assert roomy["device_bytes"] - tight["device_bytes"] == 512 * 4096 * 4.5 / 8  # in Q4_K


def test_a_card_too_small_for_a_long_context_gets_a_short_one(on_gpu, wide):
    mib = int(needed_mib(on_gpu, wide, 512)) - 2
    found = json.loads(on_gpu("info", "-m", wide, "--json", mib=mib).stdout)
    assert found["gpu_layers"] == 2 and 512 <= found["context"] < 8192


def test_a_mixture_is_cached_or_split_by_the_bytes_that_move(plan, tmp_path_factory):
    def outcome(*arguments, **limits):
        found = plan(*arguments, **limits)
        return found["gpu_layers"] == found["layers"], found["expert_cache_bytes"] > 0

    shape = random_gguf.Shape("qwen3moe", 48, 2048, 768, 32, 4, 128, 0, 40960)
    many = sparse_model(tmp_path_factory.mktemp("30b-a3b"), shape, experts=128, chosen=8)
    assert outcome(many, 7) == outcome(many, 14) == (True, True)
    assert outcome(many, 7, host_gib=14) == (False, False)  # no room for what fills a cache
    assert outcome(many, 7, "-ngl", 30) == (False, True)
    assert not outcome(many, 0.6)[0]  # nor for the rest of all layers
    shape = replace(shape, layers=32, width=4096, ffn_width=14336)
    few = sparse_model(tmp_path_factory.mktemp("8x7b"), shape, experts=8, chosen=2)
    assert outcome(few, 7) == (False, False)
    assert outcome(few, 7, "--moe-cache-mib", 4096) == (True, True)


def test_ordinary_memory_serves_where_little_can_be_pinned(forerun, on_gpu, tmp_path):
    """Beside the 64 MiB that experts leave, 65 hold those of one layer in two."""
    mixture = support.random_model("Mixtral", num_local_experts=4, intermediate_size=256)
    command = ("run", "-m", support.save(mixture, tmp_path), "--json", *ANSWER)
    expected = bits(forerun(*command))
    for pinned in (12, 65):
        cached = on_gpu(*command, "--moe-cache-mib", 1, pinned_mib=pinned)
        assert bits(cached) == expected and json.loads(cached.stdout)["experts"]["bytes_read"] > 0
    assert "pinning the host's memory" in on_gpu(*command, pinned_mib=1, status=1).stderr


def test_refusals_name_their_cause(forerun, on_gpu, model):
    assert "CUDA error 100" in on_gpu("info", "-m", model, status=1, devices=0).stderr
    assert "not 'half'" in on_gpu("info", "-m", model, "-ngl", "half", status=2).stderr
    assert "only for cpu and cuda" in forerun.refusal("info", "-m", model, "--device", "metal")
