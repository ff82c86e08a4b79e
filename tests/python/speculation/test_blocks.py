"""The draft logits of each layout of DFlash, DSpark and DFlash2 against PyTorch: at four depths, in
whole and shortened blocks, after passes that accept part of a tree, and after a reused prefix."""

import functools
import shutil

import block_support as blocks
import family_models as families
import gguf
import numpy as np
import pytest
from block_models import Block
from block_support import BLOCKS, assert_same_drafts
from family_models import FULL, SLIDING
from head_support import F16_ROUNDING, Q8_ROUNDING, TEXTS, altered, drafted
from model_support import Gguf

Q8_0 = gguf.GGMLQuantizationType.Q8_0


@pytest.fixture(scope="module")
def nodes(build, saved_block):
    return functools.cache(
        lambda name: drafted(build, saved_block(name).model, saved_block(name).draft)
    )


@pytest.mark.parametrize("name", BLOCKS)
def test_a_folder_matches(saved_block, nodes, name):
    assert_same_drafts(saved_block(name).head, nodes(name))


# name: what the converter's file makes of a folder's settings.
CONVERTED = {
    "dflash-windows": {},
    "dflash-causal": {},
    "dflash-swa": {},
    "dflash-interleaved": {},
    "dflash-for-gemma": {},
    "dspark": {"lm_head": None},  # it takes this for a copy of the model's, and drops it
    "dspark-gemma4": {},
    "speculators-dspark-masks": {},
    "dflash2": {},
    "dflash2-scaled": {},
}


@pytest.fixture(scope="module")
def converted(saved_block, llama_cpp_convert, tmp_path_factory):
    @functools.cache
    def file(name):
        folder = shutil.copytree(saved_block(name).draft, tmp_path_factory.mktemp("gguf") / name)
        shutil.copytree(saved_block(name).model, folder / "target")
        llama_cpp_convert(folder)
        return folder / "plain.gguf"

    return file


@pytest.mark.parametrize("name", CONVERTED)
def test_the_converters_file_matches(build, saved_block, converted, name):
    own = saved_block(name)
    nodes = drafted(build, own.model, converted(name))
    assert_same_drafts(altered(own.head, **CONVERTED[name]), nodes)


def test_an_older_converters_file_takes_gemmas_scale(build, saved_block, converted, tmp_path):
    own, file = saved_block("dflash-for-gemma"), Gguf(converted("dflash-for-gemma"))
    del file.keys["dflash.embedding_scale"]
    assert_same_drafts(own.head, drafted(build, own.model, file.write(tmp_path / "older.gguf")))


def test_a_file_for_other_tokens_is_refused(forerun, saved_block, converted, tmp_path):
    """Only its tokenizer shows that, since it borrows the embedding and the output matrix."""
    file = Gguf(converted("dflash-windows"))
    file.keys["tokenizer.ggml.tokens"] = file.keys["tokenizer.ggml.tokens"][:900]
    drafter = ("-md", file.write(tmp_path / "other.gguf"))
    model = ("-m", saved_block("dflash-windows").model)
    assert "with 900 tokens" in forerun.refusal("run", "--raw", "-p", "the", *model, *drafter)


@pytest.mark.parametrize("name", ["speculators-dspark-masks", "dflash2"])
def test_quantised_weights_guess_alike(build, saved_block, converted, tmp_path, monkeypatch, name):
    """A folder is quantised as it loads. In the file so are the tables, and even the taps."""
    own, file = saved_block(name), Gguf(converted(name))
    for key, (data, _) in file.tensors.items():
        if data.ndim > 1 and data.shape[-1] % 32 == 0:
            file.tensors[key] = gguf.quantize(data, Q8_0), Q8_0
    monkeypatch.setenv("TEST_USUAL_QUANT", "1")
    for draft in (own.draft, file.write(tmp_path / "q8_0.gguf")):
        found = blocks.errors(own.head, drafted(build, own.model, draft, texts=TEXTS[:1]))
        assert F16_ROUNDING < np.median(found) < Q8_ROUNDING


def test_the_markov_head_follows_a_draft_vocabulary(build, tmp_path):
    """Of a large vocabulary only the first tokens are scored, and those near the text's."""
    rare = [30000, 25001, 32767]
    model = families.make("qwen3", vocab_size=32768)
    drafter = Block(model, "z-lab", taps=[1], own=blocks.MARKOV).randomised()
    texts = [(5, [*TEXTS[0][1][:2], *rare, *TEXTS[0][1][2:6]])]
    folders = families.save(model, tmp_path / "model"), drafter.save(tmp_path / "drafter")
    nodes = drafted(build, *folders, texts=texts)
    for node in nodes:
        assert np.isfinite(node["logits"][rare]).all() and np.isnan(node["logits"][28000])
        node["logits"][:24000] = np.nan
    assert blocks.errors(drafter, nodes, texts).max() < F16_ROUNDING


def with_one_stale_row(drafter):
    def states(tokens):
        rows = drafter.states(tokens).clone()
        rows[:, 63] = rows[:, 0]
        return rows

    return altered(drafter, states=states)


def changed(**attributes):
    return lambda drafter: altered(drafter, **attributes)


def after_one_token(drafter):
    return altered(drafter, scores=lambda row, _: drafter.scores(row, TEXTS[0][1][70]))


def in_a_longer_block(drafter):
    return altered(drafter, forward=lambda states, last, depth: drafter(states, last, depth + 1))


# name: (drafter, a mistake that the engine might make)
MISTAKES = {
    "taps numbered as outputs": ("dflash", changed(taps=[1, 4, 7])),
    "a causal block": ("dflash", changed(causal=[FULL])),
    "one stale row": ("dflash", with_one_stale_row),
    "one more mask": ("dflash", in_a_longer_block),
    "windows that look ahead": ("dflash-windows", changed(causal=[])),
    "causal windows": ("speculators-dspark", changed(causal=[SLIDING])),
    "an unscaled embedding": ("dflash-for-gemma", changed(scales=(1 / 8, 1, None))),
    "guessing from the masks": ("dspark", changed(from_anchor=False)),
    "the wrong token before": ("dspark", after_one_token),
    "no convolutions": ("dflash2", changed(conv_taps=0)),
    "the wrong predecessor": ("dflash2", after_one_token),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_would_show(saved_block, nodes, mistake):
    name, make = MISTAKES[mistake]
    some = [node for node in nodes(name) if node["request"] == 0]
    assert blocks.errors(make(saved_block(name).head), some).max() > 3 * F16_ROUNDING
