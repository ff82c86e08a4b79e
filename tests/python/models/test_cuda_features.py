"""Each feature gives the CPU's bits with --device cuda, on the host's stand-in for the driver.

A case makes its model, and returns a visit: that starts servers, checks that the feature took part,
and returns what they answered. The stand-in is slow, so all texts are short.
"""

import contextlib
import functools
import itertools

import assistant_support
import block_support
import embedder_models
import family_models as families
import model_support as support
import ollama_support
import pytest
import qwen_vision_models
import torch
import vision_models
from agent_support import CHAT, assistant, user
from image_parts import image_url, picture, text
from server_support import serving, wait_for, with_markers, write_model

SHORT = {"max_tokens": 4, "seed": 1, "ignore_eos": True}
ASK = SHORT | {"prompt": "the token the token the", "n_probs": 2}
GUESSES = ("--draft-min", 2, "--draft-max", 2)


def bits(reply):
    return [(token["id"], token["logprob"]) for token in reply["completion_probabilities"]]


def chat(server, *messages, **fields):
    return server.post(CHAT, {"messages": messages, "logprobs": True} | SHORT | fields)


def family(folder, name):
    return families.save(families.make(name, texts=()), folder / name)


def completes(model, *flags, drafter=None):
    def visit(serve, folder):
        with serve(model, *GUESSES, *flags) as server:
            reply = server.post("/completion", ASK)
        assert not drafter or reply["timings"]["drafters"][drafter]["draft_n"] > 0
        return bits(reply)

    return visit


def hybrid(folder, name):
    return completes(family(folder, name), "--quant", "q8_0", "--spec", "ngram")


def fp8(folder):
    def with_scales(tensors):
        for key in [key for key, weights in tensors.items() if "_proj.weight" in key]:
            tensors[f"{key}_scale"] = tensors[key].abs().amax(1, keepdim=True) / 400
            tensors[key] = (tensors[key] / tensors[f"{key}_scale"]).to(torch.float8_e4m3fn)
        return tensors

    model = family(folder, "qwen3-moe")
    support.edit_tensors(model, with_scales)
    support.edit_json(model / "config.json", quantization_config={"quant_method": "fbgemm_fp8"})
    return completes(model)


def images(folder, kind, name, *flags):
    model = kind.save(name, kind.make(name), folder / name)

    def visit(serve, folder):
        with serve(model, *GUESSES, *flags) as server:
            reply = chat(server, user([image_url(picture(1)), text("the")]))
            assert server.metrics()["forerun:images_encoded_total"] == 1
        return reply["choices"]

    return visit


def pooled(folder, name, route, body):
    model = embedder_models.make(name, folder).folder

    def visit(serve, folder):
        with serve(model, on_device=False) as server:
            return server.post(route, body)

    return visit


def prefix_on_disk(folder):
    model = family(folder, "granite4")

    def visit(serve, folder):
        for _ in range(2):
            with serve(model, "--prefix-cache", folder / "kv") as server:
                reply = server.post("/completion", ASK | {"prompt": list(range(9, 27))})
        assert reply["timings"]["cache_n"] > 0
        return bits(reply)

    return visit


def saved_slot(folder):
    model = family(folder, "lfm2")

    def visit(serve, folder):
        with serve(model, "--slot-save-path", folder / "slots") as server:
            first = server.post("/completion", ASK)
            server.post("/slots/0?action=save", {"filename": "slot"})
        with serve(model, "--slot-save-path", folder / "slots") as server:
            server.post("/slots/0?action=restore", {"filename": "slot"})
            prompt = [ASK["prompt"], *(token for token, _ in bits(first)), 7]
            reply = server.post("/completion", ASK | {"prompt": prompt})
        assert reply["timings"]["cache_n"] > 0
        return bits(reply)

    return visit


def foreign_draft(folder):
    """The model's tokens are bytes, and the draft's are not. The draft is recurrent too."""
    draft = family(folder, "lfm2")
    return completes(write_model(folder), "-md", draft, "--spec", "model", drafter="model")


def head(folder, kind, name, drafter):
    saved = kind.library(folder)(name)
    return completes(saved.model, "-md", saved.draft, "--spec", drafter, drafter=drafter)


def habits(folder):
    model, draft = family(folder, "qwen3"), family(folder, "llama")

    def visit(serve, folder):
        flags = ("-md", draft, "--spec", "model", "-lcd", folder / "learned")
        answers = [completes(model, *flags, drafter="model")(serve, folder) for _ in range(2)]
        assert list(folder.glob("learned.*.habits"))
        return answers

    return visit


def read_ahead(folder):
    """The template writes a past turn in another way than it asks for a new one."""
    model = family(folder, "nemotron-h")
    template = "{% for m in messages %}{{ m.role }}{{ m.content }}</s>{% endfor %}"
    template += "{% if add_generation_prompt %}the{% endif %}"

    def visit(serve, folder):
        with serve(model, "--chat-template", template) as server:
            first = chat(server, user("the"), ignore_eos=False, grammar='root ::= "and"')
            wait_for(lambda: server.metrics()["forerun:read_ahead_turns"] == 0)
            assert server.metrics()["forerun:read_ahead_tokens_total"] > 0
            second = chat(server, user("the"), assistant("and"), user("token"))
        assert second["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
        return first["choices"], second["choices"]

    return visit


def infill(folder):
    markers = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    model = with_markers(write_model(folder), folder.with_name("coder"), markers)
    gap = {"prompt": "", "input_prefix": "a(", "input_suffix": ")", "samplers": ["top_k", "infill"]}

    def visit(serve, folder):
        with serve(model) as server:
            return bits(server.post("/infill", ASK | gap))

    return visit


def prompt_logprobs(folder):
    model = write_model(folder)

    def visit(serve, folder):
        with serve(model) as server:
            body = {"prompt": "abcde", "echo": True, "logprobs": 2, "max_tokens": 0}
            (choice,) = server.post("/v1/completions", body)["choices"]
        assert len(choice["logprobs"]["token_logprobs"]) == 5
        return choice

    return visit


VISION = ("--image-min-tokens", 4, "--image-max-tokens", 6)
CASES = {
    "Mamba-2 with experts": (hybrid, "granite4-moe"),
    "squared ReLU": (hybrid, "nemotron-h-latent"),
    "short convolutions": (hybrid, "lfm2-moe"),
    "Llama 4": (hybrid, "llama4"),
    "MiniMax": (hybrid, "minimax-m2"),
    "FP8": (fp8,),
    "causal images": (images, vision_models, "gemma4-e2b", *VISION),
    "bidirectional images": (images, vision_models, "gemma4-31b", *VISION),
    "multimodal RoPE": (images, qwen_vision_models, "qwen3-vl", *VISION),
    "an embedder": (pooled, "qwen3", "/v1/embeddings", {"input": "the token"}),
    "a reranker": (pooled, "xlm-reranker", "/v1/rerank", {"query": "the", "documents": ["and"]}),
    "a prefix on disk": (prefix_on_disk,),
    "a saved slot": (saved_slot,),
    "a draft with another tokenizer": (foreign_draft,),
    "a block drafter": (head, block_support, "dflash2", "dflash"),
    "an assistant": (head, assistant_support, "clusters", "mtp"),
    "habits": (habits,),
    "reading ahead": (read_ahead,),
    "infill": (infill,),
    "a prompt's log-probabilities": (prompt_logprobs,),
}


@pytest.mark.parametrize("name", CASES)
def test_a_feature_gives_the_bits_of_the_cpu(build, stand_in, tmp_path, name):
    @contextlib.contextmanager
    def serve(device, model, *flags, on_device=True):
        flags = ("--device", device, "-c", 256, "-np", 1, *flags)
        with serving(build, model, *flags, env={"LD_LIBRARY_PATH": stand_in}) as server:
            (running,) = server.get("/api/ps")["models"]
            assert (running["size_vram"] == running["size"]) == (device == "cuda" and on_device)
            yield server

    folders = {part: tmp_path / part for part in ("models", "cpu", "cuda")}
    for folder in folders.values():
        folder.mkdir()
    make, *arguments = CASES[name]
    visit = make(folders.pop("models"), *arguments)
    expected, found = (visit(functools.partial(serve, d), folder) for d, folder in folders.items())
    assert found == expected


# ---- Several models ----


def offer(build, forerun, stand_in, folder, sizes):
    """Puts a model of each size in Ollama's store. Gives the environment, and the answers."""
    store = ollama_support.Store(folder / "ollama")
    for seed, (name, own) in enumerate(sizes.items()):
        model = support.random_model(seed=seed, max_position_embeddings=1 << 20, **own)
        saved = support.save(model, folder / "folder")
        store.add(name, forerun.quantize(saved, "q8_0", folder / "model.gguf"))
    env = dict.fromkeys(("HF_HUB_CACHE", "XDG_CACHE_HOME"), str(folder / "empty"))
    env |= {"OLLAMA_MODELS": str(store.root), "LD_LIBRARY_PATH": stand_in}
    with serving(build, None, "-c", 64, env=env) as server:
        return env, {n: bits(server.post("/completion", ASK | {"model": n})) for n in sizes}


WIDE_KV = {"num_key_value_heads": 4, "head_dim": 128}


def test_models_share_the_card_and_give_it_back(build, forerun, stand_in, tmp_path):
    """Any of them would fill the card with its default context."""
    names = ["a:latest", "b:latest", "c:latest"]
    env, expected = offer(build, forerun, stand_in, tmp_path, dict.fromkeys(names, WIDE_KV))
    with serving(build, None, "--device", "cuda", env=env | {"CUDA_STANDIN_MIB": "560"}) as server:
        contexts = set()
        for before, name in itertools.pairwise([None, *names, *names[:2]]):
            assert bits(server.post("/completion", ASK | {"model": name})) == expected[name]
            running = server.get("/api/ps")["models"]
            assert {model["name"] for model in running} == {before, name} - {None}
            assert all(model["size"] == model["size_vram"] for model in running)
            contexts |= {model["context_length"] for model in running}
    assert len(contexts) == 1 and "failed" not in "".join(server.log)


def test_a_model_that_must_be_split_has_the_card_alone(build, forerun, stand_in, tmp_path):
    a, b, large = "a:latest", "b:latest", "large:latest"
    sizes = {a: {}, b: {}, large: WIDE_KV | {"num_hidden_layers": 4}}  # 128 MiB of KV a layer
    env, expected = offer(build, forerun, stand_in, tmp_path, sizes)
    env |= {"CUDA_STANDIN_MIB": "560"}
    with serving(build, None, "--device", "cuda", "-c", 65536, env=env) as server:
        for name, loaded in [(a, {a}), (b, {a, b}), (large, {large}), (a, {a})]:
            assert bits(server.post("/completion", ASK | {"model": name})) == expected[name]
            running = server.get("/api/ps")["models"]
            assert {model["name"] for model in running} == loaded
            assert all((0 < m["size_vram"] < m["size"]) == (name == large) for m in running)
    assert "failed" not in "".join(server.log)
