"""Embeddings and reranking against transformers, and the bits that a text gets in any company."""

import dataclasses
import functools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import embedder_models as models
import forerun as package
import model_support as support
import numpy as np
import pytest
import torch
import transformers
from converter_support import llama_server
from embedder_models import QUERY, texts, write_json

TEXTS = ["", "Où est la rivière?", *texts(3, 40, 150)]
PASSAGES = [
    "Berlin has a population of 3,520,031 registered inhabitants in an area of 891.82 km².",
    "New York City is famous for the Metropolitan Museum of Art.",
    "Berlin is well known for its museums.",
    "def add(a, b):\n\treturn a + b  # 足し算",
    "The capital's [SEP] population grew again last year. " * 11,
]
EMBEDDERS = [name for name, kind in models.KINDS.items() if kind[2]]
RERANKERS = [name for name in models.KINDS if name not in EMBEDDERS]
ROUNDING = 0.002  # of attention's 16-bit integers


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return functools.cache(functools.partial(models.make, parent=tmp_path_factory.mktemp("embed")))


@pytest.fixture
def copy(made, tmp_path):
    return lambda name: dataclasses.replace(
        made(name), folder=shutil.copytree(made(name).folder, tmp_path / name)
    )


@pytest.fixture
def as_file(llama_cpp_convert):
    def convert(reference):
        folder = reference.folder
        if reference.model.config.model_type in ("bert", "nomic_bert"):
            return llama_cpp_convert.published(folder, "f32", folder / "plain.gguf")
        llama_cpp_convert(folder)
        return folder / "plain.gguf"

    return convert


def relative_error(found, expected):
    return support.relative_error(np.atleast_2d(found), np.atleast_2d(expected))


def opened(path, **settings):
    return package.Model(path, progress=None, **{"threads": 1} | settings)


@pytest.mark.parametrize(
    "repo", [models.MINILM, "sentence-transformers/all-MiniLM-L12-v2", "intfloat/e5-small-v2"]
)
def test_published_embedders_match_transformers(repo):
    reference = models.real(repo)
    expected = np.array([reference.embed(text) for text in PASSAGES])
    with opened(reference.folder) as model:
        assert np.sum(model.embed(PASSAGES) * expected, axis=1).min() > 0.99999
    if repo == models.MINILM:
        with opened(reference.folder, quant="q8_0") as model:
            assert np.sum(model.embed(PASSAGES) * expected, axis=1).min() > 0.999


def test_a_published_cross_encoder_scores_as_in_transformers():
    reference = models.real("cross-encoder/ms-marco-MiniLM-L6-v2")
    query = "How many people live in Berlin?"
    expected = [reference.score(query, text) for text in PASSAGES]
    with opened(reference.folder) as model:
        assert model.rerank(query, PASSAGES) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedder_matches_transformers_as_a_folder_and_as_a_file(made, as_file, name):
    reference = made(name)
    expected = np.array([reference.embed(text) for text in TEXTS])
    for path in (reference.folder, as_file(reference)):
        with opened(path) as model:
            assert relative_error(model.embed(TEXTS), expected) < ROUNDING, path


@pytest.mark.parametrize("name", RERANKERS)
def test_a_reranker_matches_transformers_as_a_folder_and_as_a_file(made, as_file, name):
    reference = made(name)
    expected = np.array([reference.score(QUERY, text) for text in TEXTS[1:]])
    with opened(reference.folder) as model:
        assert model.rerank(QUERY, TEXTS[1:]) == pytest.approx(
            1 / (1 + np.exp(-expected)), abs=1e-3
        )
    if name == "bert-reranker":
        with pytest.raises(package.UnsupportedError, match="dropped the pooler"):
            opened(as_file(reference))
        return
    with opened(as_file(reference)) as model:
        assert model.rerank(QUERY, TEXTS[1:], normalize=False) == pytest.approx(expected, abs=5e-3)


def results(path, name):
    with opened(path) as model:
        return np.array(model.embed(TEXTS) if name in EMBEDDERS else model.rerank(QUERY, TEXTS[1:]))


@pytest.mark.parametrize("name", models.KINDS)
def test_quantize_writes_the_same_model(forerun, made, tmp_path, name):
    folder = made(name).folder
    exact = forerun.quantize(folder, "f32", tmp_path / "f32.gguf")
    small = forerun.quantize(exact, "q8_0", tmp_path / "q8_0.gguf")
    assert small.stat().st_size < exact.stat().st_size * 0.75
    expected = results(folder, name)
    assert relative_error(results(exact, name), expected) < 1e-5
    assert 0 < relative_error(results(small, name), expected) < 0.08


@pytest.mark.parametrize("name", [name for name in models.KINDS if name != "bert-reranker"])
def test_quantize_writes_what_the_converter_does(forerun, made, as_file, tmp_path, name):
    path = forerun.quantize(made(name).folder, "f32", tmp_path / "f32.gguf")
    support.assert_written_alike(path, as_file(made(name)))


def test_quantize_keeps_prompts_and_the_longest_text(forerun, copy, tmp_path):
    folder = copy("bert").folder
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 9, "do_lower_case": True})
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "find: "}})
    found = []
    for path in (folder, forerun.quantize(folder, "f32", tmp_path / "f32.gguf")):
        with opened(path) as model:
            found.append(model.embed(TEXTS[3], prompt_name="query", truncate=True))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        ("config_sentence_transformers", {"default_prompt_name": "a", "prompts": {"a": "b"}}),
        ("config_sentence_transformers", {"truncate_dim": 8}),
        ("sentence_bert_config", {"do_lower_case": True}),
        ("1_Pooling/config", {"include_prompt": False, "pooling_mode": "mean"}),
    ],
)
def test_quantize_names_what_gguf_cannot_say(forerun, copy, tmp_path, file, settings):
    folder = copy("roberta").folder
    write_json(folder / f"{file}.json", settings)
    message = forerun.refusal("quantize", "-m", folder, "--quant", "f16", "-o", tmp_path / "a.gguf")
    assert f"no way to say its {next(iter(settings))}" in message


@pytest.mark.parametrize("name", models.KINDS)
def test_llama_cpp_agrees_on_what_quantize_writes(forerun, llama_cpp_bin, made, tmp_path, name):
    reference, text = made(name), TEXTS[3]
    path = forerun.quantize(reference.folder, "f32", tmp_path / "f32.gguf")
    flag = "--embeddings" if name in EMBEDDERS else "--reranking"
    with llama_server(llama_cpp_bin, "-m", path, flag, "-c", 512, "-fa", "off") as post:
        if name in EMBEDDERS:
            found = post("/v1/embeddings", {"input": text})["data"][0]["embedding"]
            assert relative_error(found, reference.embed(text)) < 0.01
            return
        found = post("/v1/rerank", {"query": QUERY, "documents": [text]})["results"][0]
    expected = reference.score(QUERY, text)
    if name == "bert-reranker":  # llama.cpp gives both texts the first token type
        ids = torch.tensor([reference.words.encode(QUERY, text).ids])
        expected = reference.model(ids).logits.item()
    if name == "qwen3-reranker":
        expected = 1 / (1 + np.exp(-expected))
    assert found["relevance_score"] == pytest.approx(expected, abs=0.01)


def test_a_prompt_instructs_qwen3s_reranker(made):
    reference = made("qwen3-reranker")
    with opened(reference.folder) as model:
        found = model.rerank(QUERY, TEXTS[2:3], prompt="Find rivers", normalize=False)
    assert found == pytest.approx([reference.score(QUERY, TEXTS[2], "Find rivers")], abs=5e-3)


def test_nomics_own_settings_are_enough(copy):
    reference = copy("nomic-bert")
    own = {"model_type": "nomic_bert", "vocab_size": reference.model.config.vocab_size}
    write_json(reference.folder / "config.json", own | models.NOMIC_KEYS)
    with opened(reference.folder) as model:
        assert model.context == 2048
        assert relative_error(model.embed(TEXTS[3]), reference.embed(TEXTS[3])) < ROUNDING


@pytest.mark.parametrize(
    ("name", "quant"),
    [("bert", {})]
    + [(name, {"quant": "q8_0"}) for name in ("bert", "roberta", "nomic-bert", "qwen3", "gemma")],
)
def test_a_text_gets_the_same_bits_in_any_company_and_on_every_tier(made, name, quant):
    """Some are longer than a pass, and there are more short ones than a pass holds."""
    all_texts = texts(600, 5, 70, 300, 1, 560, 64, *[2] * 70)
    with opened(made(name).folder, **quant) as model:
        alone = [model.embed(text, truncate=True) for text in all_texts]
    with opened(made(name).folder, threads=3, **quant) as model, ThreadPoolExecutor(3) as callers:
        embed = functools.partial(model.embed, truncate=True)
        orders = [all_texts, all_texts[::-1], all_texts[3:]]
        assert list(callers.map(embed, orders)) == [alone, alone[::-1], alone[3:]]
    for tier in ("portable", "avx2", "avxvnni", "avx512", "neon", "i8mm"):
        try:
            model = opened(made(name).folder, cpu_tier=tier, **quant)
        except (package.UnsupportedError, package.ArgumentError):
            assert tier != "portable"
            continue
        with model:
            end = 3 if tier == "portable" else 5  # it is slow
            assert model.embed(all_texts[1:end], truncate=True) == alone[1:end], tier


def test_a_long_text_is_refused_unless_it_may_be_cut(copy):
    reference = copy("bert")
    write_json(reference.folder / "sentence_bert_config.json", {"max_seq_length": 12})
    fits, long = texts(10, 11)
    with opened(reference.folder) as model:
        with pytest.raises(package.LimitError, match=r"input 2 has 13 tokens.* is 12"):
            model.embed([fits, long])
        assert model.embed(long, truncate=True) == model.embed(long.rsplit(" ", 1)[0])


def test_a_cut_keeps_the_end_token_and_some_of_the_text(made):
    reference, text = made("qwen3"), TEXTS[3]
    with opened(reference.folder, context=12) as model:
        ids = reference.words.encode(text).ids
        assert model.embed([ids], truncate=True) == model.embed([text], truncate=True)
        with pytest.raises(package.LimitError, match=r"with the prompt.*no room"):
            model.embed("a", prompt=text, truncate=True)
        with pytest.raises(package.ArgumentError, match="a prompt needs text"):
            model.embed([ids[:3]], prompt="query: ")
    with (
        opened(made("qwen3-reranker").folder, context=512) as model,
        pytest.raises(package.LimitError, match=r"with the query.*no room"),
    ):
        model.rerank(*texts(600), ["a", "b"], truncate=True)


@pytest.mark.parametrize(
    "stated",
    [
        {"do_lower_case": False},
        {"strip_accents": False, "tokenize_chinese_chars": False},
        {"truncation_side": "left"},
    ],
    ids=str,
)
def test_the_tokenizers_configuration_is_obeyed(copy, stated):
    folder, text = copy("bert").folder, "The Boat, où est 日本? " * 3
    with opened(folder, context=16) as model:
        before = model.embed(text, truncate=True)
    file = folder / "tokenizer_config.json"
    write_json(file, json.loads(file.read_text()) | stated)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text, truncation=True, max_length=16)
    with opened(folder, context=16) as model:
        assert model.embed(text, truncate=True) == model.embed([ids["input_ids"]])[0] != before


def test_an_embedder_that_was_cached_without_its_modules_is_not_whole(
    forerun, made, tmp_path, monkeypatch
):
    """transformers leaves them out, and the mean is not this model's pooling."""
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    repo, commit = tmp_path / "models--a--b", "0" * 40
    shutil.copytree(made("bert").folder, repo / "snapshots" / commit)
    (repo / "refs").mkdir()
    (repo / "refs/main").write_text(commit)
    command = "embed", "-m", "a/b", "-p", "a", "--offline"
    by_its_first_token = forerun(*command).stdout
    (repo / "snapshots" / commit / "modules.json").unlink()
    assert "the cache lacks modules.json" in forerun.refusal(*command, status=1)
    (repo / ".no_exist" / commit).mkdir(parents=True)
    (repo / ".no_exist" / commit / "modules.json").touch()
    assert forerun(*command).stdout != by_its_first_token


@pytest.mark.filterwarnings("ignore:the model has no chat template")
def test_a_decoder_whose_files_state_a_pooling_can_still_generate(copy, made, tmp_path):
    folder = copy("qwen3-reranker").folder.rename(tmp_path / "chat")
    with opened(folder) as model:
        expected = model.generate("a", max_tokens=4, temperature=0).tokens
    models.write_modules(folder, "lasttoken", [(torch.nn.Linear(64, 8), torch.nn.Tanh)])
    with opened(folder) as model, pytest.raises(package.UnsupportedError, match="`pooling` is off"):
        model.generate("a")
    with opened(folder, pooling="off") as model:
        assert model.generate("a", max_tokens=4, temperature=0).tokens == expected
    with opened(folder, pooling="rank") as model:
        found = model.rerank(QUERY, ["a"], normalize=False)
    assert found == pytest.approx([made("qwen3-reranker").score(QUERY, "a")], abs=5e-3)
    with pytest.raises(package.UnsupportedError, match="cannot be off"):
        opened(made("roberta").folder, pooling="off")


def test_a_pair_is_cut_as_in_tokenizers(made):
    reference = made("bert-reranker")
    reference = dataclasses.replace(reference, words=models.tokenizer("bert"))
    reference.words.enable_truncation(24)
    with opened(reference.folder, context=24) as model:
        for query, text in (
            texts(3, 40),
            texts(40, 3),
            texts(30, 40),
            texts(40, 30),
            texts(30, 30),
        ):
            found = model.rerank(query, [text], truncate=True, normalize=False)
            assert found == pytest.approx([reference.score(query, text)], abs=2e-3)


def test_a_folders_prompts_and_modules_are_obeyed(copy):
    reference = copy("bert")
    folder, text = reference.folder, TEXTS[3]
    torch.manual_seed(1)
    linear = torch.nn.Linear(64, 24).requires_grad_(False)
    models.write_modules(folder, "mean_tokens", [(linear, torch.nn.Tanh)], normalize=False)
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": "mean", "include_prompt": False})
    prompts = {"prompts": {"query": "small query: ", "document": ""}}
    write_json(
        folder / "config_sentence_transformers.json", prompts | {"default_prompt_name": "query"}
    )
    with opened(folder) as model:
        assert (model.embedder.dimensions, model.embedder.prompts) == (24, prompts["prompts"])
        for asked, prefix, skipped in ({}, "small query: ", 4), ({"prompt": ""}, "", 0):
            expected = linear(reference.states(prefix + text)[skipped:].mean(0)).tanh().numpy()
            assert relative_error(model.embed(text, **asked), expected) < ROUNDING
        start = np.array(model.embed(text)[:5])
        short = model.embed(text, dimensions=5, normalize=True)
        assert short == pytest.approx(start / np.linalg.norm(start), abs=1e-6)
        with pytest.raises(package.ArgumentError, match="it has query, document"):
            model.embed(text, prompt_name="passage")
        with pytest.raises(package.ArgumentError, match="has 1 to 24"):
            model.embed(text, dimensions=25)
        with pytest.raises(package.ArgumentError, match="has the token -1"):
            model.embed([[5, -1]], prompt="")


@pytest.mark.parametrize(
    ("file", "content", "complaint"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "it has max"),
        ("1_Pooling/config.json", {"pooling_mode": ["cls", "mean"]}, "it has several"),
        ("modules.json", [{"type": "a.Transformer"}, {"type": "a.LSTM"}], "module 1 is 'a.LSTM'"),
        ("modules.json", [{"type": "Transformer", "path": "../x"}], "not the name of a folder"),
        ("modules.json", {}, "modules.json is not an array"),
        ("sentence_bert_config.json", {"max_seq_length": "a"}, "max_seq_length is not a number"),
        ("sentence_bert_config.json", {"modality_config": {"message": {}}}, "modality 'message'"),
        ("sentence_bert_config.json", {"processing_kwargs": {"text": {}}}, "processing_kwargs"),
    ],
)
def test_a_folder_that_cannot_be_obeyed_is_refused(forerun, copy, file, content, complaint):
    folder = copy("roberta").folder
    write_json(folder / file, content)
    assert complaint in forerun.refusal("embed", "-m", folder, "-p", "a")


@pytest.mark.parametrize("family", ["llama", "qwen35"])
def test_a_chat_model_embeds_only_with_a_pooling(tmp_path, family):
    chat = models.families.make(family, max_position_embeddings=1024)
    support.save_pretrained(chat, tmp_path)
    ids = np.resize(models.families.TOKENS, 600).tolist()
    states = chat.model(torch.tensor([ids])).last_hidden_state[0].numpy()
    with opened(tmp_path) as model, pytest.raises(package.UnsupportedError, match="`pooling`"):
        model.embed("a")
    for pooling, expected in ("none", states), ("mean", states.mean(0)), ("last", states[-1]):
        with opened(tmp_path, pooling=pooling) as model:
            short, found = model.embed([ids[:7], ids], normalize=False)
            assert relative_error(found, expected) < 0.005
            assert model.embed([ids, ids[:7]], normalize=False) == [found, short]


def test_a_model_says_what_it_cannot_do(forerun, made, scripted_model):
    embedder, reranker = made("roberta").folder, made("xlm-reranker").folder
    assert "use 'forerun embed'" in forerun.refusal("run", "-m", embedder, "-p", "a")
    for command in (["bench"], ["perplexity", "-f", __file__]):
        assert "embeds texts, so it cannot generate" in forerun.refusal(*command, "-m", embedder)
    assert "cannot generate" in forerun.refusal(
        "run", "-m", scripted_model, "-md", embedder, "-p", "a"
    )
    assert "cannot rerank" in forerun.refusal("embed", "-m", embedder, "-p", "a", "--query", "b")
    assert "give --query" in forerun.refusal("embed", "-m", reranker, "-p", "a")
    with (
        opened(embedder) as model,
        pytest.raises(package.UnsupportedError, match="cannot generate"),
    ):
        model.generate("a")
    described = forerun.json("info", "-m", embedder)["embedder"]
    assert [described[key] for key in ("pooling", "dimensions", "max_tokens")] == ["mean", 64, 698]


def test_the_command_gives_a_vector_for_each_line(forerun, made):
    folder, lines = made("roberta").folder, ["Où est", "", "the boat"]
    with opened(folder) as model:
        expected = np.float32(model.embed(lines))
    clean = "\n".join(lines)
    for saved in (clean.encode(), (clean + "\n\n").replace("\n", "\r\n").encode("utf-16")):
        out = forerun("embed", "-m", folder, stdin=saved).stdout
        assert np.array_equal(np.float32([json.loads(v) for v in out.splitlines()]), expected)
