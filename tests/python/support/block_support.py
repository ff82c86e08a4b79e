"""Every layout of block drafter, and how what the engine drafts with one is compared."""

import functools

import family_models as families
import head_support as heads
import model_support as support
import numpy as np
from block_models import Block
from family_models import FULL, SLIDING
from head_support import ALL_TABLES, DEPTH, F16_ROUNDING, OWN_TABLES, TEXTS, Saved

WINDOWS = {"use_sliding_window": True, "sliding_window": 21, "layer_types": [SLIDING, FULL]}
MARKOV = ("markov_head",)
GEMMA4 = families.KEYS_AS_VALUES | {
    "family": "Gemma4Text",
    "layer_types": [FULL, FULL],
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 0,
    "rope_parameters": families.GEMMA4["rope_parameters"],
    # As in DeepSpec's own. Under its true model_type, transformers would now rewrite these keys.
    "stated": {"global_head_dim": 32, "num_global_key_value_heads": 1}
    | {"per_layer_config": None, "model_type": "gemma4_dspark"},
    "scales": (8, 1, None),
}
# With the other keys of deepseek-ai/dspark_gemma4_12b_block7, whose cap the converter refuses.
PUBLISHED_GEMMA4 = {
    "scales": (8, 1, 1.5),
    "stated": GEMMA4["stated"]
    | {"model_type": "gemma4_text", "final_logit_softcapping": 1.5}
    | {"sliding_window": 21, "use_bidirectional_attention": "vision"}
    | {"rope_parameters": GEMMA4["rope_parameters"] | {"rope_theta": None, "rope_type": "default"}},
}
SECOND = {"conv_taps": 2, "selected": 16}
SCALES = {"input_embedding_scale": 3.0, "output_multiplier": 0.5, "final_logit_softcapping": 1.5}


def block(layout, model="qwen3", **options):
    return lambda: Block(heads.target(model), layout, **options)


def deepspec(*own, **options):
    return block("deepspec", from_anchor=True, own=OWN_TABLES + own, **options)


def grouped(**settings):
    return {"dflash_config": settings}


BLOCKS = {
    "dflash": block("z-lab"),
    "dflash-usual-taps": block(
        "z-lab", taps=[2, 5, 7], num_hidden_layers=3, stated=grouped(target_layer_ids=None)
    ),
    "dflash-windows": block("z-lab", causal=[SLIDING], **WINDOWS),
    "dflash-causal": block("z-lab", causal=[FULL], stated=grouped(causal=True)),
    "dflash-swa": block(
        "z-lab",
        stated={"layer_types": None, "sliding_window": None, "use_sliding_window": False}
        | grouped(use_swa=True, swa_window_size=21),
        **WINDOWS | {"layer_types": [SLIDING, SLIDING]},
    ),
    "dflash-interleaved": block(
        "z-lab", stated={"rope_is_neox_style": False}, rope_parameters=families.yarn()
    ),
    "dflash-for-gemma": block("z-lab", "gemma3"),  # the module that it borrows scales
    "dflash-for-granite": block("z-lab", "granite"),  # these scales are outside those modules
    "deepspec-dflash": deepspec(taps=[0, 3]),
    "dspark": deepspec(*MARKOV, attention_bias=True),
    "dspark-gemma4": deepspec(*MARKOV, **GEMMA4),
    "dspark-gemma4-published": deepspec(*MARKOV, **GEMMA4 | PUBLISHED_GEMMA4),
    "speculators-dflash": block("speculators", own=ALL_TABLES, causal=[SLIDING], **WINDOWS),
    "speculators-dspark": block(
        "speculators",
        own=ALL_TABLES + MARKOV,
        from_anchor=True,
        stated={"sliding_window_non_causal": True},
        **WINDOWS,
    ),
    "speculators-dspark-masks": block("speculators", own=ALL_TABLES + MARKOV),
    "dflash2": block("z-lab", stated={"is_causal": False}, **SECOND, **WINDOWS),
    "dflash2-scaled": block(
        "z-lab", conv_taps=3, selected=5, scales=(3, 0.5, 1.5), stated=grouped(**SCALES)
    ),
}


def library(root):
    """Gives a drafter by name, saved under `root` with its model."""

    @functools.cache
    def model_folder(model):
        return families.save(model, root / f"target-{model.config.model_type}")

    @functools.cache
    def saved(name):
        drafter = BLOCKS[name]().randomised()
        return Saved(drafter, model_folder(drafter.target), drafter.save(root / name))

    return saved


def errors(drafter, nodes, texts=TEXTS):
    """For each node, relative to PyTorch's logits for the tokens that the engine scored."""

    @functools.cache
    def states(request):
        return drafter.states(drafter.batch(texts[request][1]))

    @functools.cache
    def rows(request, length, depth):
        return drafter(states(request)[:, : length - 1], texts[request][1][length - 1], depth)

    def error(node):
        request, length, path = node["request"], node["length"], node["path"]
        row = rows(request, length, node["depth"])[len(path)]
        own, expected = drafter.scores(row, [texts[request][1][length - 1], *path][-1])
        scored = np.isfinite(node["logits"])
        found = support.relative_error(node["logits"][None, scored], expected[None, scored])
        if not drafter.selected:
            return found
        # Rounding may swap the last of the best few for the next.
        assert scored.sum() == drafter.selected
        return max(found, (own[~scored].max() - own[scored].min()) / own.std() / 4)

    return np.array([error(node) for node in nodes])


def assert_same_drafts(drafter, nodes):
    for request in range(len(TEXTS)):
        own = [node for node in nodes if node["request"] == request]
        assert {len(node["path"]) + 1 for node in own} == set(range(1, DEPTH + 1))
        assert set(np.diff(sorted({node["length"] for node in own}))) >= {1, 2, 3}
    assert any(node["cached"] for node in nodes)
    depths = {node["depth"] for node in nodes}  # blocks are cut short near an answer's end
    assert max(depths) == drafter.size - 1 + drafter.from_anchor and len(depths) > 2
    if not drafter.selected:
        ids = range(drafter.config.vocab_size) if drafter.token_ids is None else drafter.token_ids
        assert np.array_equal(np.flatnonzero(np.isfinite(nodes[0]["logits"])), ids)
    found = errors(drafter, nodes)
    assert found.max() < F16_ROUNDING, f"{np.sum(found >= F16_ROUNDING)} of {len(found)} differ"
