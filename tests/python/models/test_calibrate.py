"""`forerun quantize --quant q4_0_gptq`. tests/c/test_gptq.c checks the rounding itself."""

import shutil

import family_models
import gguf
import model_support as support
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from model_support import Gguf

TEXT = """The river rose through the night, and by morning the lower road was under water.
Engineers say that the bridge is safe, but they have closed it to lorries until it has been
inspected. Here are three things that you can do to prepare for a flood. First, keep important
papers in a waterproof box. Second, learn how to turn off the gas and the electricity. Third,
agree with your family on a place to meet. If a pump moves 40 litres a minute, then it needs
25 minutes to empty a cellar that holds 1,000 litres, because 1000 / 40 = 25."""


def calibrated(forerun, model, output, threads=1):
    return forerun.quantize(model, "q4_0_gptq", output, "-t", threads)


@pytest.mark.parametrize("name", ["llama", "phi3", "granite", "qwen3"])
def test_every_matrix_of_a_layer_is_rounded_in_its_place(forerun, tmp_path, name):
    folder = family_models.save(family_models.make(name, head_dim=16), tmp_path / "model")
    floats = forerun.quantize(folder, "f32", tmp_path / "f32.gguf", "-t", 1)
    exact = Gguf(floats).tensors
    for source in (folder, floats):
        found = Gguf(calibrated(forerun, source, tmp_path / "a.gguf")).tensors
        assert found.keys() == exact.keys()
        for tensor, (weights, _) in exact.items():
            data, kind = found[tensor]
            loss = np.linalg.norm(gguf.dequantize(data, kind) - weights) / np.linalg.norm(weights)
            assert loss < 0.13, tensor
            if weights.ndim == 2 and tensor.startswith("blk."):
                assert kind == (Type.Q8_0 if "attn_v" in tensor else Type.Q4_0)
                assert kind == Type.Q8_0 or not np.array_equal(data, gguf.quantize(weights, kind))


def test_real_layers_lose_far_less_than_with_plain_rounding(forerun, smol135, tmp_path):
    """The model's first three layers, since all thirty take twenty seconds."""
    ignored = shutil.ignore_patterns("*.safetensors")
    folder = shutil.copytree(smol135, tmp_path / "model", ignore=ignored)
    support.edit_json(folder / "config.json", num_hidden_layers=3)
    tensors = support.safetensors.torch.load_file(smol135 / "model.safetensors")
    kept = {k: v for k, v in tensors.items() if "layers" not in k or int(k.split(".")[2]) < 3}
    support.write_tensors(folder, kept)
    (tmp_path / "text").write_text(TEXT)

    def divergence(*model):
        flags = ["--kl-base", folder, "-f", tmp_path / "text", "-t", 1]
        return forerun.json("perplexity", "-m", *model, *flags)["kl_mean"]

    found = divergence(calibrated(forerun, folder, tmp_path / "a.gguf"))
    plain = divergence(folder, "--quant", "q4_0")
    assert found < 0.62 * plain  # values in Q8_0 alone leave 0.73 of it


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """Its down projections fit no block."""
    return support.save(
        support.random_model(intermediate_size=40, vocab_size=2800), tmp_path_factory.mktemp("n")
    )


def test_threads_change_nothing(forerun, narrow, tmp_path):
    one, two = (calibrated(forerun, narrow, tmp_path / f"{n}.gguf", n) for n in (1, 2))
    assert one.read_bytes() == two.read_bytes()
    assert Gguf(one).tensors["blk.0.ffn_down.weight"][1] == Type.F16


def test_llama_cpp_runs_the_file(forerun, llama_cpp, narrow, tmp_path):
    (tmp_path / "text").write_text(support.TEXT)
    path = calibrated(forerun, narrow, tmp_path / "a.gguf")
    flags = ["-m", path, "-f", tmp_path / "text", "-c", 128, "--chunks", 1, "-t", 1]
    llama_cpp("llama-perplexity", *flags, "--kl-divergence-base", tmp_path / "saved")
    (tokens,), found = support.read_saved_predictions(tmp_path / "saved")
    perplexity = np.exp(-found[np.arange(63), tokens[65:]].mean())
    assert forerun.json("perplexity", *flags)["perplexity"] == pytest.approx(perplexity, rel=0.02)


def test_refusals_keep_the_old_output(forerun, narrow, tmp_path):
    def damaged(name, value):
        model = support.random_model()
        model.model.layers[1].input_layernorm.weight[0] = value
        return support.save(model, tmp_path / name)

    def family(name):
        return family_models.save(family_models.make(name), tmp_path / name)

    old = tmp_path / "old.gguf"
    old.write_text("GGUF old")
    for model, message in [
        (family("mixtral"), "cannot calibrate a model with experts"),
        (family("gemma3"), "norms after its blocks"),
        (forerun.quantize(narrow, "q8_0", tmp_path / "q8_0.gguf"), "already quantised"),
        (damaged("nan", np.nan), "not finite"),
        (damaged("huge", 1e30), "activations are not finite"),
    ]:
        flags = ["-m", model, "--quant", "q4_0_gptq", "-o", old, "-t", 1]
        assert message in forerun.refusal("quantize", *flags)
    assert old.read_text() == "GGUF old"
    assert [path.name for path in tmp_path.glob("*old*")] == ["old.gguf"]
    flags = ["-m", narrow, "-p", "hi", "--quant", "q4_0_gptq"]
    assert "only to write a file" in forerun.refusal("run", *flags)
