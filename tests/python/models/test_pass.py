"""The general pass against transformers: embeddings in, RoPE positions apart from places in the KV
cache, cells, DeepStack, blocks that attend in both directions, and hidden states out."""

import os
import subprocess
from typing import NamedTuple

import family_models as families
import numpy as np
import pytest
import torch
from family_models import FULL, SLIDING, TOKENS, WINDOW
from model_support import relative_error

F16_ROUNDING = 0.005  # of the keys and values
LENGTH, WIDTH = len(TOKENS), 64
EMBEDDED = np.r_[30:100, 120]
# As after an image: many rows share a few positions, and the text goes on from there.
POSITIONS = np.r_[0:30, 30 + np.arange(70) % 25, 55:105]
# Only a RoPE with axes heeds these.
CELLS = np.zeros((LENGTH, 2), np.uint16)
CELLS[30:100] = np.c_[divmod(np.arange(70), 10)]
DEEPSTACK = {"qwen3_vl": 2, "qwen3_vl_moe": 1}  # the first has features after its last layer too

# Experts would flip on near ties, so all of them run, or none.
CHANGES = {
    "llama": {},
    "ministral3": {},  # its scores grow with the position
    "granite": {},  # it scales its embeddings
    "gemma3": {"num_hidden_layers": 2, "layer_types": [SLIDING, FULL]},
    "gemma4-e2b": {},  # layers share KV, and have embeddings of their own
    "deepseek-v3": {"first_k_dense_replace": 3},
    "gpt-oss": {"num_experts_per_tok": 6},
    "qwen35": {},
    "qwen25-vl": {},
    "qwen3-vl": {},
    "qwen3-vl-moe": {"num_experts_per_tok": 7},
}


class Pass(NamedTuple):
    rows: range
    bidirectional: bool = False
    logits: bool = True
    layers: tuple = ()


def plan(model, bidirectional):
    """The block crosses a page, and is longer than a window. Each pass wants something else."""
    last = model.config.get_text_config().num_hidden_layers + 1
    return [
        Pass(range(20), layers=(1,)),
        Pass(range(20, 40), logits=False),
        Pass(range(40, 135), bidirectional, layers=(last, 0, 1)),
        Pass(range(135, 140), bidirectional, logits=False, layers=(last, 1)),
        Pass(range(140, LENGTH)),
    ]


def reference(model, passes):
    """Logits, hidden states by the layer that they enter, and each row's features."""
    text = model.config.get_text_config()
    ids = torch.tensor(TOKENS)[None]
    embeddings = model.get_input_embeddings()(ids)
    noise = torch.randn(len(EMBEDDED), WIDTH, generator=torch.Generator().manual_seed(0))
    embeddings[0, EMBEDDED] = noise * embeddings.std()
    seen = torch.ones(LENGTH, LENGTH).tril().bool()
    for block in (p.rows for p in passes if p.bidirectional):
        seen[block.start : block.stop, block.start : block.stop] = True
    near = (torch.arange(LENGTH)[:, None] - torch.arange(LENGTH)).abs() < WINDOW
    if text.model_type.startswith(("gemma3", "gemma4")):  # as for their images
        near |= torch.ones_like(near).triu()
    whole = seen.tril() if text.model_type.startswith("gemma4") else seen
    full, sliding = (torch.where(m, 0.0, -1e30)[None, None] for m in (whole, seen & near))
    kinds = getattr(text, "layer_types", None) or ()
    mask = {FULL: full, SLIDING: sliding} if SLIDING in kinds else full
    own = {}
    if getattr(model.config, "hidden_size_per_layer_input", 0):
        own["per_layer_inputs"] = model.model.get_per_layer_inputs(ids, None)
    positions = torch.tensor(POSITIONS)[None]
    if "mrope_section" in text.rope_parameters:
        positions = positions + torch.tensor(np.c_[np.zeros(LENGTH, int), CELLS].T)[:, None]
    deepstack = DEEPSTACK.get(model.config.model_type, 0)
    features = torch.stack([embeddings[0].roll(i, dims=0) for i in range(1 + deepstack)], dim=1)
    if deepstack:
        own["visual_pos_masks"] = torch.isin(torch.arange(LENGTH), torch.tensor(EMBEDDED))[None]
        own["deepstack_visual_embeds"] = features[EMBEDDED, 1:].unbind(1)
    entering = []  # the hidden states that transformers lists may lack DeepStack's share
    decoder = model.get_decoder()
    hook = decoder.layers[1].register_forward_pre_hook(lambda _, rows: entering.append(rows[0][0]))
    out = (decoder if deepstack else model)(
        inputs_embeds=embeddings,
        position_ids=positions,
        attention_mask=torch.ones_like(ids) if families.LINEAR in kinds else mask,
        output_hidden_states=True,
        use_cache=False,
        **own,
    )
    hook.remove()
    logits = model.lm_head(out.last_hidden_state) if deepstack else out.logits
    features[:, 0] = out.hidden_states[0][0]  # after any scale
    states = {0: features[:, 0], 1: entering[0], len(out.hidden_states): out.hidden_states[-1][0]}
    return logits[0].numpy(), {k: rows.numpy() for k, rows in states.items()}, features.numpy()


def run(build, folder, passes, features, *device, env=None):
    script = b""
    for p in passes:
        header = [len(p.rows), p.bidirectional, p.logits, len(p.layers), *p.layers, 0, 0, 0]
        script += np.int32(header[:7]).tobytes()
        for row in p.rows:
            given = features[row, : None if row in EMBEDDED else 0]
            script += np.int32([TOKENS[row], POSITIONS[row], len(given)]).tobytes()
            script += CELLS[row].tobytes() + given.tobytes()
    command = [build / "tests" / "passes", folder, *device]
    return subprocess.run(command, input=script, capture_output=True, env=os.environ | (env or {}))


def check(done, passes, logits, states):
    assert done.returncode == 0, done.stderr.decode()
    found = np.frombuffer(done.stdout, np.float32)
    for p in passes:
        hidden, found = np.split(found, [len(p.rows) * len(p.layers) * WIDTH])
        for i, layer in enumerate(p.layers):
            own = hidden.reshape(len(p.rows), -1, WIDTH)[:, i]
            assert relative_error(own, states[layer][p.rows]) < F16_ROUNDING
        if p.logits:
            own, found = np.split(found, [logits[p.rows].size])
            assert relative_error(own.reshape(len(p.rows), -1), logits[p.rows]) < F16_ROUNDING
    assert found.size == 0


@pytest.mark.parametrize("name", CHANGES)
def test_a_general_pass_matches(build, tmp_path, name):
    model = families.make(name, texts=(), **CHANGES[name])
    folder = families.save(model, tmp_path)
    for bidirectional in (False, True):
        passes = plan(model, bidirectional)
        logits, states, features = reference(model, passes)
        done = run(build, folder, passes, features)
        if bidirectional and name == "qwen35":
            assert done.returncode == 2 and b"recurrent layers" in done.stderr
        else:
            check(done, passes, logits, states)


@pytest.mark.parametrize("name", ["gemma3", "qwen3-vl"])
def test_cuda_gives_the_same_bits(build, stand_in, tmp_path, name):
    model = families.make(name, **CHANGES[name])
    folder = families.save(model, tmp_path)
    passes = plan(model, bidirectional=True)
    passes[2] = passes[2]._replace(logits=False)  # the stand-in is slow
    logits, states, features = reference(model, passes)
    done = run(build, folder, passes, features, "cuda", env={"LD_LIBRARY_PATH": stand_in})
    check(done, passes, logits, states)
    assert done.stdout == run(build, folder, passes, features).stdout
