"""Heads that cannot be used are refused by cause, and files as people have them just work."""

import copy
import shutil

import family_models as families
import model_support as support
import pytest
import safetensors.torch
import torch
from forerun.train.convert import convert
from head_models import DRAFT_VOCABULARY
from head_support import TEXTS, drafted
from model_support import edit_json, edit_tensors

RUN = ("run", "--raw", "-p", "the token", "-n", 4, "-t", 1, "--seed", 1)
TAPS = "eagle_aux_hidden_state_layer_ids"


@pytest.fixture
def copy_of(saved_head, tmp_path):
    """The folder that holds the head."""
    return lambda name: shutil.copytree(
        saved_head(name).draft or saved_head(name).model, tmp_path / name
    )


@pytest.fixture
def refusal(forerun, saved_head):
    return lambda draft, *flags: forerun.refusal(
        *RUN, "-m", saved_head("eagle3").model, "-md", draft, *flags
    )


@pytest.fixture
def assert_unchanged(build, saved_head):
    def check(name, draft):
        own = saved_head(name)
        found, expected = (
            [node["logits"].tobytes() for node in drafted(build, own.model, head, texts=TEXTS[3:])]
            for head in (draft, own.draft)
        )
        assert found and found == expected

    return check


@pytest.mark.parametrize(("width", "tokens"), [(96, families.VOCABULARY), (64, 4000)])
def test_a_head_for_another_model(forerun, saved_head, tmp_path, width, tokens):
    model = families.make("llama", hidden_size=width, vocab_size=tokens, num_hidden_layers=6)
    words = copy.deepcopy(support.tokenizer())
    words.add_tokens([f"<{i}>" for i in range(families.VOCABULARY, tokens)])
    other = families.save(model, tmp_path, words)
    for name in ("eagle2", "eagle3", "eagle3-narrow", "speculators"):
        message = forerun.refusal(*RUN, "-m", other, "-md", saved_head(name).draft)
        assert f"width 64 with {families.VOCABULARY} tokens" in message
        assert f"the model has width {width} and {tokens} tokens" in message


def test_a_head_for_a_deeper_model(forerun, saved_head, tmp_path):
    other = families.save(families.make("llama"), tmp_path)
    message = forerun.refusal(*RUN, "-m", other, "-md", saved_head("speculators-taps").draft)
    assert "reads layer 3 of its model, but the model has 2 layers" in message


def test_a_head_is_no_model(forerun, saved_head):
    assert "-md" in forerun.refusal(*RUN, "-m", saved_head("eagle3").draft)


@pytest.mark.parametrize("name", ["eagle2", "eagle3"])
def test_a_pickle_is_refused_until_it_is_converted(
    copy_of, refusal, assert_unchanged, tmp_path, name
):
    folder = copy_of(name)
    weights = folder / "model.safetensors"
    torch.save(safetensors.torch.load_file(weights), folder / "pytorch_model.bin")
    weights.unlink()
    for given in (folder, folder / "pytorch_model.bin"):
        assert "python -m forerun.train.convert" in refusal(given)
    convert(folder, tmp_path / "converted")
    assert_unchanged(name, tmp_path / "converted")


def with_entry(index, value):
    return lambda d2t: d2t.index_fill(0, torch.tensor(index), value)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (with_entry(5, families.VOCABULARY - 5), "entry 5 of tensor d2t lies outside"),
        (with_entry(5, -6), "entry 5 of tensor d2t lies outside"),
        (with_entry(9, 2**32), "entry 9 of tensor d2t lies outside"),
        (with_entry(9, 2**63 - 1), "entry 9 of tensor d2t lies outside"),
        (lambda d2t: d2t + torch.arange(len(d2t)), "of tensor d2t lies outside"),
        (lambda d2t: d2t.float(), "d2t is not a list"),
        (lambda d2t: d2t.reshape(2, -1), "d2t is not a list"),
        (lambda d2t: d2t[:0], "d2t is not a list"),
        (lambda d2t: d2t[:-1], "lm_head.weight"),
    ],
)
def test_a_damaged_token_map(copy_of, refusal, damage, message):
    folder = copy_of("eagle3")
    edit_tensors(folder, lambda tensors: tensors | {"d2t": damage(tensors["d2t"])})
    assert message in refusal(folder)


def test_a_token_map_with_one_token_throughout(forerun, saved_head, copy_of):
    """Siblings in a tree must differ."""
    folder, flags = copy_of("eagle3"), (*RUN, "-m", saved_head("eagle3").model, "-n", 30)
    edit_tensors(folder, lambda all: all | {"d2t": 7 - torch.arange(DRAFT_VOCABULARY)})
    answer = forerun.json(*flags, "-md", folder, "--spec", "eagle", "--draft-min", 8)
    assert answer["logprobs"] == forerun.json(*flags, "--spec", "none")["logprobs"]


@pytest.mark.parametrize(
    ("name", "tensor", "named"),
    [
        ("eagle3", "d2t", "d2t"),
        ("eagle3", "lm_head.weight", "lm_head.weight"),
        ("eagle3", "norm.weight", "norm.weight"),
        ("eagle3", "fc.weight", "fc.weight"),
        ("eagle3", "midlayer.hidden_norm.weight", "hidden_norm.weight"),
        ("eagle3", "midlayer.mlp.up_proj.weight", "midlayer.mlp.up_proj.weight"),
        ("eagle3-narrow", "embed_tokens.weight", "no embedding of its own"),
        ("fc_norm", "fc_norm.2.weight", "fc_norm.2.weight"),
    ],
)
def test_a_missing_tensor(copy_of, refusal, name, tensor, named):
    folder = copy_of(name)
    edit_tensors(folder, lambda all: {key: all[key] for key in all.keys() - {tensor}})
    assert named in refusal(folder)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("eagle3", {TAPS: [2, 4, 10]}, "reads layer 10"),
        ("eagle3", {TAPS: [2, 4, -1]}, "reads layer -1"),
        ("eagle3", {TAPS: [2, 4]}, "fc.weight"),
        ("eagle3", {TAPS: [2, 4.5, 6]}, f"{TAPS} is not a list of layers"),
        ("eagle3", {TAPS: "2,4,6"}, f"{TAPS} is not a list of layers"),
        ("eagle3", {TAPS: [2] * 999}, "may read at most"),
        ("eagle3", {"num_hidden_layers": 2}, "2 layers"),
        ("eagle3", {"hidden_size": None}, "hidden_size is missing"),
        ("eagle3", {"num_attention_heads": 4}, "q_proj.weight"),
        ("eagle3", {"norm_before_fc": True}, "input_norm.weight is missing"),
        ("eagle3", {"norm_output": "yes"}, "norm_output"),
        ("eagle3", {"eagle_config": {"norm_before_fc": True}}, "input_norm.weight is missing"),
        ("eagle3", {"eagle_config": {"use_aux_hidden_state": 0}}, "use_aux_hidden_state is not"),
        ("eagle3", {"eagle_config": {TAPS: [2, 4, 10]}}, "reads layer 10"),
        ("norm_before_fc", {"norm_before_fc": False}, "input_norm.weight has no place"),
        ("speculators", {"transformer_layer_config": None}, "is missing"),
        ("speculators", {"speculators_model_type": "peagle"}, "peagle"),
    ],
)
def test_bad_settings(copy_of, refusal, name, changes, message):
    folder = copy_of(name)
    edit_json(folder / "config.json", **changes)
    assert message in refusal(folder)


@pytest.mark.parametrize("layers", ["", "2,4,", "2;4;6", "2,4,99", "two"])
def test_bad_layers_on_the_command_line(saved_head, refusal, layers):
    assert "layer" in refusal(saved_head("eagle3").draft, "--eagle-layers", layers)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_as_windows_saves_them(copy_of, assert_unchanged, encoding):
    config = copy_of("speculators-taps") / "config.json"
    config.write_text(config.read_text(), encoding=encoding, newline="\r\n")
    assert_unchanged("speculators-taps", config.parent)


def test_the_outer_list_of_layers_wins(copy_of, assert_unchanged):
    """Our trainer writes the same inputs in both places."""
    folder, taps = copy_of("speculators-taps"), [1, 3, 5, 8]
    edit_json(folder / "config.json", eagle_config={TAPS: taps})
    assert_unchanged("speculators-taps", folder)


def test_deepspecs_list_numbers_outputs(copy_of, assert_unchanged):
    folder = copy_of("speculators-taps")
    edit_json(folder / "config.json", target_layer_ids=[0, 2, 4, 7], **{TAPS: None})
    assert_unchanged("speculators-taps", folder)


def test_what_only_training_needs_is_ignored(copy_of, assert_unchanged):
    folder = copy_of("speculators")
    extra = dict.fromkeys(["verifier_norm.weight", "verifier_lm_head.weight"], torch.ones(3))
    edit_tensors(folder, lambda tensors: tensors | extra)
    assert_unchanged("speculators", folder)


@pytest.mark.parametrize(("name", "prefix"), [("glm4-moe", "model.layers.3."), ("qwen35", "mtp.")])
def test_a_fine_tune_that_announces_an_mtp_layer_it_lacks(
    forerun, saved_head, copy_of, name, prefix
):
    """transformers keeps the setting and drops the tensors."""
    folder = copy_of(name)
    edit_tensors(folder, lambda all: {k: v for k, v in all.items() if not k.startswith(prefix)})
    whole = forerun.json(*RUN, "-m", saved_head(name).model)
    assert forerun.json(*RUN, "-m", folder)["logprobs"] == whole["logprobs"]
    assert "MTP" in forerun.refusal(*RUN, "-m", folder, "--spec", "mtp")


def test_a_damaged_mtp_layer_does_not_stop_its_model(forerun, saved_head, copy_of):
    """Earlier releases skipped the layer, and ran such a model."""
    folder, tensor = copy_of("glm4-moe"), "model.layers.3.hnorm.weight"
    edit_tensors(folder, lambda all: all | {tensor: torch.ones(3)})
    whole = forerun.json(*RUN, "-m", saved_head("glm4-moe").model)
    assert forerun.json(*RUN, "-m", folder)["logprobs"] == whole["logprobs"]
    assert tensor in forerun.refusal(*RUN, "-m", folder, "--spec", "mtp")


def test_quantize_never_loses_a_damaged_mtp_layer(forerun, copy_of, tmp_path):
    folder, output = copy_of("glm4-moe"), tmp_path / "output.gguf"
    file = support.Gguf(forerun.quantize(folder, "f32", tmp_path / "f32.gguf"))
    del file.tensors["blk.3.nextn.hnorm.weight"]
    kept = support.Gguf(forerun.quantize(file.write(tmp_path / "bad.gguf"), "q8_0", output))
    for name in (name for name in file.tensors if name.startswith("blk.3.")):
        assert kept.tensors[name][0].tobytes() == file.tensors[name][0].tobytes()

    edit_tensors(folder, lambda all: all | {"model.layers.3.hnorm.weight": torch.ones(3)})
    assert "hnorm" in forerun.refusal("quantize", "-m", folder, "--quant", "f32", "-o", output)


def test_a_head_that_gives_nan_changes_nothing(forerun, saved_head, copy_of):
    folder, flags = copy_of("eagle3"), (*RUN, "-m", saved_head("eagle3").model, "-n", 30)
    edit_tensors(folder, lambda all: all | {"norm.weight": all["norm.weight"] * torch.nan})
    answer = forerun.json(*flags, "-md", folder, "--spec", "eagle", "--draft-min", 8)
    assert answer["logprobs"] == forerun.json(*flags, "--spec", "none")["logprobs"]
