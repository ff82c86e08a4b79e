"""Experts that stream, through the command and the server. test_experts.c has the engine's side."""

import math
import os
import re
import shutil
from pathlib import Path

import family_models as families
import model_support as support
import pytest
import safetensors.torch
import torch
from server_support import serving

PROMPT = support.TEXT[:200]
ANSWER = ["--raw", "-p", PROMPT, "-n", 8, "--seed", 1, "--ignore-eos", "-t", 1]


def mixture(name, folder, **changes):
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_local_experts": 32}
    return families.save(families.make(name, texts=[], **sizes | changes), folder)


def pack_as_mxfp4(folder):
    generator = torch.Generator().manual_seed(0)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name, weights in tensors.items() if weights.ndim == 3]:
        experts, inputs, outputs = tensors.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        for suffix, low, high, size in (("blocks", 0, 256, (16,)), ("scales", 121, 124, ())):
            drawn = torch.randint(low, high, shape + size, generator=generator, dtype=torch.uint8)
            tensors[f"{name}_{suffix}"] = drawn
    safetensors.torch.save_file(tensors, folder / "packed")
    os.replace(folder / "packed", folder / "model.safetensors")
    support.edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    return folder


def unbiased(folder):
    """A random bias favours so few experts that they would all stay in the cache."""
    support.edit_tensors(folder, lambda all: {k: v for k, v in all.items() if "e_score" not in k})
    return folder


UNGATED = {"n_routed_experts": 32, "moe_intermediate_size": 224}
LATENT = UNGATED | {"moe_intermediate_size": 448, "moe_latent_size": 64}


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    root = tmp_path_factory.mktemp("layouts")
    return {
        "apart": mixture("mixtral", root / "apart"),
        "stacked": mixture("granite-moe", root / "stacked"),
        "transposed": mixture("gpt-oss", root / "transposed"),
        "ungated": unbiased(mixture("nemotron-h-moe", root / "ungated", **UNGATED)),
        "latent": unbiased(mixture("nemotron-h-latent", root / "latent", **LATENT)),
        "halves": mixture("llama4", root / "halves", num_hidden_layers=2, moe_layers=[0, 1]),
        "mxfp4": pack_as_mxfp4(shutil.copytree(root / "transposed", root / "mxfp4")),
    }


@pytest.mark.parametrize("quant", [[], ["--quant", "q8_0"]])
@pytest.mark.parametrize(
    "layout", ["apart", "stacked", "transposed", "halves", "mxfp4", "ungated", "latent"]
)
def test_every_layout_streams_to_the_same_bits(forerun, layouts, layout, quant):
    flags = ["run", "-m", layouts[layout], *ANSWER, *quant]
    resident = forerun.json(*flags)
    streamed = forerun.json(*flags, "--moe-cache-mib", 1 if layout == "mxfp4" else 2)
    assert "experts" not in resident
    assert streamed["logprobs"] == resident["logprobs"]
    assert forerun.json(*flags, "--moe-mmap")["logprobs"] == resident["logprobs"]
    cache = streamed["experts"]
    assert cache["slots"] < 64 and cache["bytes_read"] > cache["prompt_bytes_read"] > 0
    assert math.isclose(cache["hit_rate"], cache["hits"] / cache["uses"], rel_tol=1e-5)


def test_the_minimum_in_a_refusal_is_enough(forerun, layouts):
    flags = ["run", "-m", layouts["transposed"], *ANSWER, "--moe-cache-mib"]
    least = re.search(r"the minimum is (\d+) MiB", forerun.refusal(*flags, 1))[1]
    assert re.search(
        r"expert cache: [\d.]+% hits, .* read .* stalled", forerun(*flags, least).stderr
    )


def test_a_cache_that_would_hold_every_expert_is_left_out(forerun, layouts):
    info = forerun.json("info", "-m", layouts["apart"], "--moe-cache-mib", 100)
    assert (info["experts"], info["experts_chosen"], info["expert_cache_bytes"]) == (32, 2, 0)
    assert info["expert_bytes"] == 2 * 32 * 3 * 128 * 128 * 4


def test_a_replay_of_a_trace_finds_the_engines_hit_rate(forerun, layouts, tmp_path):
    flags = ["--raw", "-p", "the", "-n", 60, "--seed", 1, "--ignore-eos", "--spec", "none", "-t", 1]
    flags += ["--moe-cache-mib", 4, "--moe-cache-policy", "classlru", "--no-moe-look-ahead"]
    trace = tmp_path / "routes.txt"
    cache = forerun.json("run", "-m", layouts["apart"], *flags, "--moe-trace", trace)["experts"]
    trace.write_text(trace.read_text().replace("\nP", "\nD"))  # so short a prompt counts as use
    capacity = (cache["slots"] + 0.5) / 64
    replay = ["experts", "replay", "-f", trace, "--policy", "classlru", "--capacity", capacity]
    assert 0 < cache["hit_rate"] == pytest.approx(forerun.json(*replay)["hit_rate"], abs=1e-4)


def test_a_dense_model_has_no_routes_to_record(forerun, scripted_model, tmp_path):
    flags = ["run", "-m", scripted_model, *ANSWER, "--moe-trace", tmp_path / "routes.txt"]
    assert "has no experts" in forerun.refusal(*flags)


def test_the_servers_metrics_describe_the_cache(build, forerun, layouts):
    flags = ["--moe-cache-mib", 4, "--no-moe-look-ahead", "--spec", "none", "--seed", 1]
    cache = forerun.json("run", "-m", layouts["apart"], *ANSWER, *flags)["experts"]
    with serving(build, layouts["apart"], *flags, "-np", 1) as server:
        server.post("/completion", {"prompt": PROMPT, "n_predict": 8, "ignore_eos": True})
        found = {k.removeprefix("forerun:expert_cache_"): v for k, v in server.metrics().items()}
    assert (found["slots"], found["guesses_total"]) == (cache["slots"], 0)
    assert found["uses_total"] >= 7 * 2 * 2  # passes, layers and experts chosen
    assert found["hit_rate"] == pytest.approx(found["hits_total"] / found["uses_total"])


@pytest.mark.parametrize("drafted", [False, True])
def test_peak_memory_stays_within_the_budget(build, tmp_path, drafted):
    """A draft model has a dozen small buffers, each of which could take a huge page."""
    folder = mixture("mixtral", tmp_path / "model", intermediate_size=1024, num_experts_per_tok=8)
    budget = 64
    assert (folder / "model.safetensors").stat().st_size > 1.5 * (budget << 20)
    flags = ["--memory-mib", budget, "-np", 2]
    if drafted:
        flags += ["-md", families.save(families.make("llama", texts=[]), tmp_path / "small")]
    with serving(build, folder, *flags) as server:
        server.post("/completion", {"prompt": PROMPT, "n_predict": 8, "ignore_eos": True})
        assert server.metrics()["forerun:expert_cache_read_bytes_total"] > budget << 20
        status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s*(\d+)", status)[1]) <= budget << 10, status
