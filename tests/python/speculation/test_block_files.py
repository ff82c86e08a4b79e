"""Block drafters through the command: every setting is obeyed or refused by name, and none changes
a bit of the answer."""

import functools
import json
import shutil

import family_models as families
import pytest
import torch
from head_support import TEXTS, drafted
from model_support import edit_json, edit_tensors

RUN = ("run", "--raw", "-p", "the token", "-n", 24, "-t", 1, "--seed", 1, "--ignore-eos")


@pytest.fixture
def changed(saved_block, tmp_path):
    """A copy of a drafter's folder. Changes go to its dflash_config if it has one."""

    def copy(name, outer=(), **changes):
        config = shutil.copytree(saved_block(name).draft, tmp_path / name) / "config.json"
        group = json.loads(config.read_text()).get("dflash_config")
        edit_json(config, **dict(outer), **{"dflash_config": group | changes} if group else changes)
        return config.parent

    return copy


@pytest.fixture
def refusal(forerun, saved_block):
    return lambda draft, *flags: forerun.refusal(
        *RUN, "-m", saved_block("dflash").model, "-md", draft, *flags
    )


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("dflash", {"mask_token_id": None}, "mask_token_id is missing"),
        ("dflash", {"mask_token_id": 99999}, "mask_token_id is not a token"),
        ("dflash", {"block_size": 1}, "block_size leaves no row"),
        ("dflash", {"block_size": 65}, "block_size is 65, expected 1 to 64"),
        ("dflash", {"target_layer_ids": [1, 4, 9]}, "reads layer 10"),
        ("dflash", {"target_layer_ids": [1, 4]}, "fc.weight"),
        ("dflash", {"target_layer_ids": "1,4,7"}, "target_layer_ids is not a list"),
        ("dflash", {"attention_value_scale": 0.7}, "dflash_config.attention_value_scale"),
        ("dflash", {"aux_hidden_stream": "attn_res"}, "dflash_config.aux_hidden_stream"),
        ("dflash", {"attention_mode": "mla"}, "attention_mode is 'mla'"),
        ("dflash", {"projector_type": "domino"}, "projector_type is 'domino'"),
        ("dflash", {"use_swa": True}, "use_swa needs swa_window_size"),
        ("dflash", {"outer": {"attn_logit_softcapping": 30}}, "attn_logit_softcapping"),
        ("dflash", {"outer": {"num_target_layers": 36}}, "of 36 layers, but the model has 9"),
        ("dflash", {"outer": {"target_num_hidden_layers": 36}}, "of 36 layers, but the model"),
        ("dflash", {"target_layer_ids": []}, "target_layer_ids is empty"),
        ("dspark", {"markov_head_type": "rnn"}, "markov_head_type is 'rnn'"),
        ("dspark", {"markov_rank": 0}, "markov_w1.weight has no place"),
        ("dspark", {"markov_rank": 64}, "markov_w1.weight has"),
        ("speculators-dflash", {"aux_hidden_state_layer_ids": None}, "layer_ids is missing"),
        ("speculators-dflash", {"norm_before_fc": True}, "norm_before_fc"),
        ("dflash2", {"conv_group_size": 7}, "conv_group_size must divide 64"),
        ("dflash2", {"conv_kernel_size": None}, "base_kernel has no place"),
        ("dflash2", {"selector_rank": None}, "selector_rank is missing"),
        ("dflash2", {"selector_top_k": 65}, "selector_top_k is 65"),
    ],
)
def test_bad_settings(changed, refusal, name, changes, message):
    assert message in refusal(changed(name, **changes))


def test_a_drafter_for_another_model(forerun, saved_block, tmp_path):
    other = families.save(families.make("llama", hidden_size=96, num_hidden_layers=9), tmp_path)
    message = forerun.refusal(*RUN, "-m", other, "-md", saved_block("dspark").draft)
    assert "a model of width 64" in message and "the model has width 96" in message


def test_a_drafter_is_no_model(forerun, saved_block):
    assert "-md" in forerun.refusal(*RUN, "-m", saved_block("dspark").draft)


def test_a_mask_of_its_own_is_not_passed_over(changed, refusal):
    folder = changed("dflash")
    (folder / "mask_embedding.pt").touch()
    assert "mask_embedding.pt" in refusal(folder)


def test_damaged_taps_are_named(changed, refusal):
    folder, name = changed("dflash2"), "layers.1.mlp_conv.base_kernel"
    edit_tensors(folder, lambda tensors: tensors | {name: tensors[name] * torch.nan})
    assert f"{name} is not finite" in refusal(folder)


@pytest.fixture(scope="module")
def logits(build, saved_block):
    @functools.cache
    def of(name, draft=None):
        own = saved_block(name)
        nodes = drafted(build, own.model, draft or own.draft, texts=TEXTS[3:])
        assert nodes
        return [node["logits"].tobytes() for node in nodes]

    return of


AS_DFLASH = {"architectures": ["DFlashDraftModel"]}
NO_WINDOW = {"use_sliding_window": False, "sliding_window": None}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("dspark", AS_DFLASH | {"dflash_config": {"projector_type": "dspark"}}),
        ("dspark", AS_DFLASH | {"dflash_config": {"shift_label": True, "loss_decay_gamma": 4}}),
        ("dflash", {"outer": {"architectures": ["DSparkDraftModel"], "dspark_bonus_anchor": True}}),
        ("speculators-dspark-masks", {"sample_from_anchor": None}),  # from before it had that key
        ("dflash", {"use_aux_hidden_state": True}),
        ("dflash", {"outer": {"num_target_layers": 3}}),  # those that it reads
        ("dflash", {"outer": {"num_target_layers": 10}}),  # with an MTP layer
        ("dflash", {"outer": {"num_target_layers": 5, "target_num_hidden_layers": 9}}),
        ("dflash-causal", {"causal": None, "outer": {"full_attention_causal": True}}),
        ("dflash-windows", {"use_swa": True}),  # a list of windowed layers comes first
        ("dflash-windows", {"swa_window_size": 21, "outer": NO_WINDOW}),
    ],
)
def test_other_trainers_settings_give_the_same_logits(logits, changed, name, changes):
    assert logits(name, changed(name, **changes)) == logits(name)


def test_its_tensors_may_have_a_prefix(logits, changed):
    folder = changed("dspark")
    edit_tensors(folder, lambda tensors: {f"model.{k}": v for k, v in tensors.items()})
    assert logits("dspark", folder) == logits("dspark")


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("dspark", "markov_head.markov_w1.weight"),
        ("dflash2", "candidate_selector.successor_codebook"),
    ],
)
@pytest.mark.parametrize("damage", [torch.nan, torch.inf])
def test_a_damaged_table_changes_nothing(forerun, saved_block, changed, name, tensor, damage):
    """Tables stay in their files, where nothing checks them. Some rows are left whole."""
    folder, run = changed(name), (*RUN, "-m", saved_block(name).model)
    rows = torch.arange(0, families.VOCABULARY, 2)
    edit_tensors(folder, lambda all: all | {tensor: all[tensor].index_fill(0, rows, damage)})
    found = forerun.json(*run, "-md", folder, "--spec", "dflash", "--draft-min", 7)
    assert found["logprobs"] == forerun.json(*run, "--spec", "none")["logprobs"]


@pytest.mark.parametrize(("name", "temperature"), [("speculators-dspark", 0), ("dflash2", 0.9)])
def test_a_random_drafter_changes_nothing(forerun, saved_block, name, temperature):
    own = saved_block(name)
    run = (*RUN, "-m", own.model, "--temp", temperature)
    plain = forerun.json(*run, "--spec", "none")
    guesses = ("--spec-type", "draft-dflash", "--draft-min", 7, "--draft-max", 7)
    found = forerun.json(*run, "-md", own.draft, *guesses, "-ub", 5)
    assert (found["tokens"], found["logprobs"]) == (plain["tokens"], plain["logprobs"])
    assert found["timings"]["draft_n"] > found["timings"]["passes"]


def test_it_counts_against_the_budget(forerun, saved_block):
    own = saved_block("dspark")
    run = (*RUN, "-m", own.model, "--memory-mib", 96, "-c", 26000, "--spec")
    assert forerun.json(*run, "none")["tokens"]
    assert "the head needs" in forerun.refusal(*run, "dflash", "-md", own.draft)
