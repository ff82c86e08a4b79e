"""`forerun quantize`, read back by the gguf package and, if FORERUN_LLAMA_CPP names its bin folder,
by llama.cpp. test_models.py checks the logits of what it writes."""

import json
import re
import shutil
import signal
import time

import family_models as families
import gguf
import model_support as support
import numpy as np
import pytest
import tokenizer_support as words
import torch
from gguf import GGMLQuantizationType as Type
from model_support import SCALINGS, Gguf, edit_json
from tokenizers import AddedToken, Regex, Tokenizer, normalizers
from tokenizers import pre_tokenizers as pre
from tokenizers.decoders import ByteLevel
from tokenizers.models import BPE

RECIPES = {"q8_0": 0.007, "q6_k": 0.02, "q5_k_m": 0.045, "q4_k_m": 0.08, "q4_0": 0.095}


@pytest.fixture(scope="module")
def folder(forerun, tmp_path_factory):
    """Its down projections are too narrow for K types. Its F32 file is inside."""
    sizes = {"hidden_size": 256, "intermediate_size": 96, "num_hidden_layers": 8}
    folder = support.save(support.random_model(**sizes), tmp_path_factory.mktemp("tiny"))
    forerun.quantize(folder, "f32", folder / "f32.gguf")
    return folder


@pytest.mark.parametrize(("recipe", "error"), RECIPES.items())
def test_the_gguf_package_reads_back_the_weights(forerun, folder, tmp_path, recipe, error):
    path = forerun.quantize(folder, recipe, tmp_path / "a.gguf", "-t", 3)
    other = forerun.quantize(folder / "f32.gguf", recipe, tmp_path / "b.gguf", "-t", 1)
    file, exact = Gguf(path), Gguf(folder / "f32.gguf")
    assert path.read_bytes()[-(1 << 20) :] == other.read_bytes()[-(1 << 20) :]
    assert file.keys["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{recipe.upper()}"]
    assert file.keys["forerun.format_version"] == 1
    assert file.tensors.keys() == exact.tensors.keys()
    for name, (weights, _) in exact.tensors.items():
        data, kind = file.tensors[name]
        assert (kind == Type.F32) == (weights.ndim == 1)
        loss = np.linalg.norm(gguf.dequantize(data, kind) - weights) / np.linalg.norm(weights)
        assert loss < error, name


@pytest.mark.parametrize("recipe", RECIPES)
def test_llama_quantize_picks_the_same_types(forerun, llama_cpp, folder, tmp_path, recipe):
    ours = forerun.quantize(folder, recipe, tmp_path / "ours.gguf")
    llama_cpp("llama-quantize", folder / "f32.gguf", tmp_path / "theirs.gguf", recipe)
    found, expected = (
        {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}
        for path in (ours, tmp_path / "theirs.gguf")
    )
    assert found == expected


def plain_sentencepiece():
    """llama.cpp takes a zero byte for the end of a piece, so pieces that hold one are respelled."""
    text = words.with_template(words.llama2(), "<s> $A").to_str()
    return Tokenizer.from_str(text.replace(r"\u0000", r"\u2400"))


PEER_MODELS = {"biases": {"attention_bias": True, "head_dim": 32}, "sentencepiece": {}, **SCALINGS}


@pytest.mark.parametrize("name", PEER_MODELS)
def test_llama_cpp_predicts_what_transformers_does(forerun, llama_cpp, tmp_path, name):
    tokenizer = plain_sentencepiece() if name == "sentencepiece" else support.tokenizer()
    model = support.random_model(**PEER_MODELS[name], vocab_size=2800)
    folder = support.save(model, tmp_path, words=tokenizer)
    path = forerun.quantize(folder, "f32", tmp_path / "f32.gguf")
    (tmp_path / "text").write_text(support.TEXT)
    flags = ["-m", path, "-f", tmp_path / "text", "-c", 128, "--chunks", 1, "-t", 1]
    llama_cpp("llama-perplexity", *flags, "--kl-divergence-base", tmp_path / "saved")
    (tokens,), found = support.read_saved_predictions(tmp_path / "saved")

    assert list(tokens) == tokenizer.encode(support.TEXT).ids[:128]
    expected = support.log_softmax(support.reference_logits(model, tokens)[64:-1])
    assert np.abs(found - expected).max() < 0.05
    perplexity = np.exp(-found[np.arange(63), tokens[65:]].mean())
    assert forerun.json("perplexity", *flags)["perplexity"] == pytest.approx(perplexity, rel=0.002)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A folder with room for any of the tokenizers."""
    model = support.random_model(vocab_size=2800, bos_token_id=None, eos_token_id=None)
    return support.save(model, tmp_path_factory.mktemp("bare"))


def with_tokenizer(bare, tmp_path, tokenizer, **files):
    return words.write_folder(shutil.copytree(bare, tmp_path / "model"), tokenizer, **files)


def split_by(*patterns, nfc=False, **options):
    normalizer = normalizers.NFC() if nfc else None
    return words.byte_level(words.byte_level_splits(*patterns), normalizer, **options)


def matches_of(pattern):
    """As Phi-4, Granite 4 and MiniMax spell their split."""
    split = pre.Split(Regex(pattern), "removed", invert=True)
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return words.byte_level(pre.Sequence([split, spell]))


def digits_apart():
    steps = [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)]
    return words.byte_level(pre.Sequence(steps))


PIPELINES = [
    ("gpt-2", lambda: words.byte_level(pre.ByteLevel(add_prefix_space=False))),
    ("smollm", digits_apart),
    ("llama-bpe", lambda: split_by(words.LLAMA3, ignore_merges=True)),
    ("dbrx", lambda: split_by(words.LLAMA3)),
    ("qwen2", lambda: split_by(words.QWEN2, nfc=True)),
    ("qwen35", lambda: split_by(words.QWEN35, nfc=True)),
    ("tekken", lambda: split_by(words.TEKKEN, ignore_merges=True)),
    ("gpt-4o", lambda: split_by(words.GPT4O)),
    ("deepseek-v3", lambda: split_by(*words.DEEPSEEK3)),
    ("default", words.llama2),
    ("default", lambda: words.sentencepiece_style(normalizers.Replace(" ", "▁"), strip=0)),
    ("default", words.gemma),
    ("qwen2", lambda: split_by(words.QWEN2)),
    ("dbrx", lambda: matches_of(words.LLAMA3)),
    ("gpt-4o", lambda: matches_of(words.GPT4O)),
]


@pytest.mark.parametrize(("name", "make"), PIPELINES)
def test_the_file_tokenizes_as_the_folder_does(forerun, build, bare, tmp_path, name, make):
    tokenizer = words.with_template(make(), "<s> $A")
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "the")])
    path = forerun.quantize(with_tokenizer(bare, tmp_path, tokenizer), "f16", tmp_path / "a.gguf")
    keys = Gguf(path).keys
    assert keys["tokenizer.ggml.pre"] == name
    types = dict(zip(keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"], strict=True))
    assert [types[text] for text in ("a", "</s>", "<think>", "the", "[PAD2799]")] == [1, 3, 4, 4, 5]
    texts = words.texts(["<think>", "</s>"])
    expected = [tokenizer.encode(text).ids for text in texts]
    words.Ours(build, path).assert_ids(texts, expected, words.ADD_SPECIAL | words.PARSE_SPECIAL)


@pytest.mark.parametrize(
    ("make", "part"),
    [
        (lambda: split_by(words.LLAMA3.replace("{1,3}", "{1,4}")), "way of splitting text"),
        (lambda: split_by(words.LLAMA3.replace("|'d", "")), "way of splitting text"),
        (lambda: split_by(words.GPT4O, ignore_merges=True), "way of splitting text"),
        (lambda: words.byte_level(pre.ByteLevel(add_prefix_space=True)), "way of splitting text"),
        (lambda: words.byte_level(pre.ByteLevel(), normalizers.NFKC()), "normalizer"),
        (lambda: words.sentencepiece_style(None, pre.Metaspace()), "way of splitting text"),
        (lambda: matches_of(words.LLAMA3.replace(r"|\p{N}{1,3}", "")), "way of splitting text"),
        (lambda: words.gemma(split_at="\n"), "way of splitting text"),
        (lambda: words.with_template(digits_apart(), "</s> <s> $A"), "post-processor"),
    ],
)
def test_a_tokenizer_that_gguf_cannot_describe(forerun, bare, tmp_path, make, part):
    folder = with_tokenizer(bare, tmp_path, make())
    message = forerun.refusal("quantize", "-m", folder, "--quant", "f16", "-o", tmp_path / "a.gguf")
    assert f"GGUF cannot describe this tokenizer's {part}" in message
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("form", ["gemma4", "llama"])
def test_gemma4s_tokenizer_gets_the_converters_form_if_it_fits(forerun, build, tmp_path, form):
    root = json.loads(words.with_template(words.gemma(), "<s> $A").to_str())
    if form == "gemma4":  # as in the published one, line ends merge only with each other
        merges = [(pair, set("".join(pair))) for pair in root["model"]["merges"]]
        root["model"]["merges"] = [pair for pair, held in merges if not held > {"\n"}]
    tokenizer = Tokenizer.from_str(json.dumps(root))
    tokenizer.add_special_tokens(["<|tool_call>", "<|turn>"])
    model = families.make("gemma4-31b", vocab_size=2800)
    path = forerun.quantize(families.save(model, tmp_path, tokenizer), "f16", tmp_path / "a.gguf")
    keys = Gguf(path).keys
    types = dict(zip(keys["tokenizer.ggml.tokens"], keys["tokenizer.ggml.token_type"], strict=True))
    assert (keys["tokenizer.ggml.model"], types["<|tool_call>"], types["<|turn>"]) == (
        form,
        4,
        3,
    )
    texts = words.texts(["<|tool_call>"])
    expected = [tokenizer.encode(text).ids for text in texts]
    words.Ours(build, path).assert_ids(texts, expected, words.ADD_SPECIAL | words.PARSE_SPECIAL)


def test_deepseek_v2s_digits_are_apart_with_or_without_a_split(forerun, bare, tmp_path):
    letters = r"\s?[A-Za-z\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u0293\u0400-\u0481]+"
    symbols = r"\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+"
    patterns = [r"[\r\n]", letters, symbols, r"\s+$", r"[\u0800-\u9FA5\uAC00-\uD7FF]+", r"\p{N}"]
    spelled = [re.sub(r"\\u(....)", lambda m: chr(int(m[1], 16)), text) for text in patterns]
    alphabet = {letter: i for i, letter in enumerate(sorted(pre.ByteLevel.alphabet()))}
    merges = [("Ġ", "a"), ("o", "r"), ("Ġ", "Ġ"), ("'", "s")]
    vocab = alphabet | {a + b: len(alphabet) + i for i, (a, b) in enumerate(merges)}
    tokenizer = Tokenizer(BPE(vocab, merges))
    tokenizer.pre_tokenizer = words.byte_level_splits(*spelled)
    tokenizer.decoder = ByteLevel()
    path = forerun.quantize(with_tokenizer(bare, tmp_path, tokenizer), "f16", tmp_path / "a.gguf")
    assert Gguf(path).keys["tokenizer.ggml.pre"] == "deepseek-llm"


def test_templates_and_end_tokens(forerun, bare, tmp_path):
    tokenizer = digits_apart()
    tokenizer.add_special_tokens(["<|im_end|>", "<stop>"])
    ends = [tokenizer.token_to_id(text) for text in ("<|im_end|>", "<stop>", "</s>")]
    folder = with_tokenizer(bare, tmp_path, tokenizer, generation_config={"eos_token_id": ends})
    templates = [{"name": name, "template": f"old {name}"} for name in ("default", "tool_use")]
    edit_json(folder / "tokenizer_config.json", chat_template=templates)
    (folder / "chat_template.jinja").write_text("new")
    keys = Gguf(forerun.quantize(folder, "f16", tmp_path / "a.gguf")).keys
    assert keys["general.name"] == "model"
    assert keys["tokenizer.chat_template"] == "new"
    assert keys["tokenizer.chat_template.tool_use"] == "old tool_use"
    assert keys["tokenizer.chat_templates"] == ["tool_use"]
    assert [keys[f"tokenizer.ggml.{role}_token_id"] for role in ("eot", "eos")] == ends[1:]
    assert keys["tokenizer.ggml.add_bos_token"] is False


def test_the_input_is_never_overwritten(forerun, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    file = copy / "f32.gguf"
    (tmp_path / "link").symlink_to(copy)
    before = {path: path.read_bytes() for path in copy.iterdir()}
    for model, output in [
        (file, file),
        (file, tmp_path / "link" / "f32.gguf"),
        (copy, copy / "model.safetensors"),
        (copy, copy / "tokenizer.json"),
    ]:
        message = forerun.refusal("quantize", "-m", model, "--quant", "q8_0", "-o", output)
        assert "is part of the input" in message
    assert {path: path.read_bytes() for path in copy.iterdir()} == before
    forerun.quantize(copy, "q8_0", file)  # a GGUF file in the folder is no part of the model
    assert file.stat().st_size < len(before[file]) / 3


def test_a_failure_keeps_the_old_output(forerun, folder, tmp_path):
    quantised = forerun.quantize(folder, "q8_0", tmp_path / "q8_0.gguf")
    model = support.random_model()
    model.lm_head.weight[-1, -1] = 1e5
    huge = support.save(model, tmp_path / "huge")
    old = tmp_path / "old.gguf"
    old.write_text("GGUF old")
    for flags, message in [
        (["-m", quantised, "--quant", "q4_0", "-o", old], "already quantised (q8_0)"),
        (["-m", huge, "--quant", "f16", "-o", old], "lm_head.weight holds a weight that is not"),
        (["-m", folder, "--quant", "q4", "-o", old], "unknown quantisation 'q4'"),
        (["-m", folder, "-o", old], "Give --quant"),
        (["-m", folder, "--quant", "q4_0"], "Give -o"),
        (["-m", folder, "--quant", "q4_0", "-o", tmp_path], "must be a regular file"),
    ]:
        assert message in forerun.refusal("quantize", *flags)
    flags = ["-m", folder, "--quant", "q4_0", "-o", tmp_path / "no" / "a.gguf"]
    assert "cannot write" in forerun.refusal("quantize", *flags, status=1)
    assert old.read_text() == "GGUF old"
    assert set(tmp_path.iterdir()) == {quantised, huge, old}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(forerun, tmp_path, number):
    model = support.random_model(hidden_size=1024, intermediate_size=2048)
    folder = support.save(model, tmp_path / "model", torch.bfloat16)
    old = tmp_path / "old.gguf"
    old.write_text("GGUF old")
    process = forerun.start("quantize", "-m", folder, "--quant", "q4_k_m", "-o", old, "-t", 1)
    while len(list(tmp_path.iterdir())) < 3:
        assert process.poll() is None
        time.sleep(0.001)
    process.send_signal(number)
    assert "interrupted" in process.communicate()[1]
    assert process.returncode == 128 + number
    assert old.read_text() == "GGUF old"
    assert set(tmp_path.iterdir()) == {folder, old}
