"""Gemma 4's assistants against transformers: at four depths, past the window, after passes that
accept part of a tree, and after a reused prefix. Then the files that are refused."""

import dataclasses
import functools
import json
import shutil
import subprocess

import assistant_support as assistants
import family_models as families
import model_support as support
import numpy as np
import pytest
import torch
from assistant_support import ASSISTANTS, WINDOW
from head_support import F16_ROUNDING, Q8_ROUNDING, TEXTS, assert_all_cases_ran, drafted
from model_support import edit_json, edit_tensors

RUN = ("run", "--raw", "-p", "the token the token", "-n", 12, "-t", 1, "--seed", 1, "--ignore-eos")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return assistants.library(tmp_path_factory.mktemp("assistants"))


@pytest.fixture(scope="module")
def nodes(build, saved):
    return functools.cache(lambda name: drafted(build, saved(name).model, saved(name).draft))


def errors(reference, nodes):
    """Infinite where other tokens were scored."""

    def error(node):
        expected = reference.logits(TEXTS[node["request"]][1], node["length"], node["path"])
        scored = np.isfinite(expected)
        if not np.array_equal(np.isfinite(node["logits"]), scored):
            return np.inf
        return support.relative_error(node["logits"][None, scored], expected[None, scored])

    return np.array([error(node) for node in nodes])


def assert_same_drafts(reference, nodes):
    assert_all_cases_ran(nodes)
    found = errors(reference, nodes[::5])
    # Rounding can swap the last cluster that is chosen with the first that is not.
    swapped = np.isinf(found) & reference.assistant.config.use_ordered_embeddings
    assert swapped.mean() < 0.05 and found[~swapped].max() < F16_ROUNDING


@pytest.mark.parametrize("name", ASSISTANTS)
def test_a_folder_matches(saved, nodes, name):
    assert_same_drafts(saved(name).head, nodes(name))


@pytest.mark.parametrize("name", ["shared-layers", "clusters"])
def test_the_converters_files_match(build, saved, llama_cpp_convert, tmp_path, name):
    """It drops the clusters, so all tokens are scored."""
    own = saved(name)
    model, draft = (shutil.copytree(path, tmp_path / path.name) for path in (own.model, own.draft))
    for file in model.glob("tokenizer*"):
        shutil.copy(file, draft)
    llama_cpp_convert(model, draft)
    whole = type(own.head.assistant).from_pretrained(draft, use_ordered_embeddings=False)
    reference = dataclasses.replace(own.head, assistant=whole.requires_grad_(False))
    assert_same_drafts(reference, drafted(build, model / "plain.gguf", draft / "plain.gguf"))


def test_quantised_clusters_guess_alike(build, saved, monkeypatch):
    """Their rows are reordered and quantised at once."""
    own = saved("clusters")
    monkeypatch.setenv("TEST_USUAL_QUANT", "1")
    found = errors(own.head, drafted(build, own.model, own.draft, texts=TEXTS[:1])[::5])
    assert F16_ROUNDING < np.median(found) < Q8_ROUNDING


def test_the_reference_drafts_as_transformers_generates(saved):
    """Within the window. Past it, what transformers sees depends on the length of its last pass."""
    reference, seen = saved("unified-untied").head, []
    hook = reference.assistant.register_forward_hook(lambda *call: seen.append(call[2].logits))
    reference.assistant.generation_config.num_assistant_tokens = 3
    prompt = torch.tensor([TEXTS[0][1][:9]])
    text = reference.target.generate(
        prompt, assistant_model=reference.assistant, max_new_tokens=6, do_sample=False
    )
    hook.remove()
    path = []
    for logits in seen[:3]:
        expected = reference.logits(text[0].tolist(), 10, path)
        assert support.relative_error(logits[0].numpy(), expected[None]) < 1e-4
        path.append(int(logits.argmax()))
    assert len(path) == 3


# name: (a mistake that the engine might make, the first depth that it changes)
MISTAKES = {
    "a longer window": ({"window": WINDOW}, 1),
    "a shorter window": ({"window": WINDOW - 2}, 1),
    "the position before the root": ({"position": lambda length, depth: length - 2}, 1),
    "a position for each depth": ({"position": lambda length, depth: length - 1 + depth}, 2),
    "an embedding without its scale": ({"embedding_scale": 1 / 8}, 1),
    "a state one place off": ({"state_of": lambda out: out.hidden_states[-1].roll(1, 1)}, 1),
    "the state of an earlier layer": ({"state_of": lambda out: out.hidden_states[-2]}, 1),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_would_show(saved, nodes, mistake):
    changes, first_depth = MISTAKES[mistake]
    some = [node for node in nodes("shared-layers") if len(node["path"]) < first_depth][:9]
    found = errors(dataclasses.replace(saved("shared-layers").head, **changes), some)
    depths = np.array([len(node["path"]) + 1 for node in some])
    assert (found[depths < first_depth] < F16_ROUNDING).all()
    assert found[depths == first_depth].max() > 3 * F16_ROUNDING


@pytest.mark.parametrize(("spec", "flags"), [("mtp", ()), ("draft-mtp", ("-ctk", "q8_0"))])
def test_the_command_drafts_with_one(forerun, tmp_path, spec, flags):
    sizes = {"head_dim": 32, "sliding_window": WINDOW}  # as a q8_0 cache needs
    target = families.make("gemma4-31b", **sizes)
    draft = tmp_path / "assistant"
    assistants.make_assistant(target, "gemma4-31b", {}, **sizes).save_pretrained(draft)
    command = (*RUN, "-m", families.save(target, tmp_path / "model"), *flags)
    answer = forerun.json(*command, "-md", draft, "--draft-min", 6, "--spec", spec)
    assert answer["logprobs"] == forerun.json(*command, "--spec", "none")["logprobs"]
    assert answer["timings"]["draft_n"] >= 6 * 3


@pytest.mark.parametrize("flags", [(), ("--min-p", 0, "--grammar", "root ::= [a-e ]+")])
def test_clusters_change_no_answer(forerun, saved, flags):
    """Most of their logits are infinite, and a grammar may allow no others."""
    command = (*RUN, "-m", saved("clusters").model, *flags)
    guesses = ("-md", saved("clusters").draft, "--spec", "mtp", "--draft-min", 6)
    plain, guessed = forerun.json(*command, "--spec", "none"), forerun.json(*command, *guesses)
    assert guessed["logprobs"] == plain["logprobs"] and guessed["timings"]["draft_n"] > 0


# ---- Refusals ----


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved("clusters").draft, tmp_path / "assistant")


@pytest.fixture
def refusal(forerun, saved, folder):
    return lambda: forerun.refusal(*RUN, "-m", saved("clusters").model, "-md", folder)


@pytest.mark.parametrize(
    ("outer", "layers", "message"),
    [
        ({"backbone_hidden_size": 96}, {}, "made for a model of width 96"),
        ({"num_centroids": 7}, {}, "do not divide among 7 centroids"),
        ({"centroid_intermediate_top_k": 999}, {}, "centroid_intermediate_top_k is 999"),
        (
            {"num_centroids": families.VOCABULARY, "centroid_intermediate_top_k": 1025},
            {},
            "1 to 1024",
        ),
        ({"use_ordered_embeddings": "yes"}, {}, "use_ordered_embeddings"),
        ({"tie_word_embeddings": False}, {}, "lm_head.weight is missing"),
        ({}, {"sliding_window": 512}, f"sliding_window of 512, but the model has {WINDOW}"),
        ({}, {"head_dim": 8}, "heads of size 8, which cannot read"),
        ({}, {"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
        ({}, {"hidden_size_per_layer_input": 8}, "hidden_size_per_layer_input"),
        ({}, {"use_double_wide_mlp": True}, "use_double_wide_mlp"),
        ({}, {"enable_moe_block": True}, "enable_moe_block"),
        ({}, {"use_bidirectional_attention": "all"}, "both ways"),
        ({}, {"attn_logit_softcapping": 5.0}, "attn_logit_softcapping"),
        ({}, {"model_type": "llama"}, "model_type"),
        ({}, {"num_hidden_layers": 2, "num_kv_shared_layers": 0}, "has no place"),
    ],
)
def test_bad_settings(folder, refusal, outer, layers, message):
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(folder / "config.json", text_config=text | layers, **outer)
    assert message in refusal()


@pytest.mark.parametrize(
    ("tensor", "damage", "message"),
    [
        ("pre_projection.weight", None, "pre_projection.weight is missing"),
        ("masked_embedding.centroids.weight", None, "centroids.weight is missing"),
        ("masked_embedding.token_ordering", None, "token_ordering is missing"),
        ("masked_embedding.token_ordering", lambda order: order[:-1], "does not list all"),
        ("masked_embedding.token_ordering", lambda order: order + 1, "outside the vocabulary"),
        ("masked_embedding.token_ordering", lambda order: order.float(), "is not a list"),
    ],
)
def test_bad_tensors(folder, refusal, tensor, damage, message):
    def edit(tensors):
        own = tensors.pop(tensor)
        return tensors | ({tensor: damage(own)} if damage else {})

    edit_tensors(folder, edit)
    assert message in refusal()


def test_its_settings_are_judged_before_a_download(build, folder):
    def verdict():
        return subprocess.check_output([build / "tests" / "check_folder", folder], text=True)

    (folder / "model.safetensors").unlink()
    assert verdict() == "ok\n"
    text = json.loads((folder / "config.json").read_text())["text_config"]
    edit_json(folder / "config.json", text_config=text | {"use_double_wide_mlp": True})
    assert verdict().startswith("unsupported") and "use_double_wide_mlp" in verdict()


def test_it_needs_a_gemma_4(forerun, saved, tmp_path):
    draft, other = saved("clusters").draft, families.save(families.make("gemma3"), tmp_path)
    assert "but the model is a gemma3" in forerun.refusal(*RUN, "-m", other, "-md", draft)
    assert "-md" in forerun.refusal(*RUN, "-m", draft)
