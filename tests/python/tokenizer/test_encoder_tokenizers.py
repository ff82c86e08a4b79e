"""WordPiece and Unigram, with published vocabularies, against Hugging Face's `tokenizers`."""

import base64
import functools
import json
import random
from pathlib import Path

import pytest
import transformers
from huggingface_hub import hf_hub_download
from tokenizer_support import (
    ADD_SPECIAL,
    PARSE_SPECIAL,
    UNSUPPORTED,
    Ours,
    Refused,
    texts,
    write_folder,
    write_gguf,
)
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CASED = "google-bert/bert-base-cased"
XLMR = "FacebookAI/xlm-roberta-base"

SCRIPTS = [(0, 0x600), (0x904, 0x970), (0xE01, 0xE5C), (0x1100, 0x1200), (0x1E00, 0x2200)]
SCRIPTS += [(0x3000, 0x3400), (0x4E00, 0x4F00), (0xFB00, 0xFB50), (0xFF00, 0x10000)]


def varied():
    rng = random.Random(3)
    extra = ["[SEP]", "[CLS]", "</s>", "<s>", "##", "İ", "ΣΑΣ", "ｶﾞ", "👩‍👧", "\ufe0f", "\U0002b820"]
    scripts = [
        "".join(chr(rng.randrange(*span)) + rng.choice(["", "", "", " "]) for _ in range(30))
        for span in SCRIPTS * 20
    ]
    runs = [letter * count for letter in "aé-.0哈" for count in (*range(1, 20), 100, 101)]
    readme = (Path(__file__).parents[3] / "README.md").read_text()
    return [*texts(extra), *scripts, *runs, readme]


@functools.cache
def published(repo):
    path = Path(hf_hub_download(repo, "tokenizer.json"))
    reference = Tokenizer.from_file(str(path))
    reference.no_truncation()
    reference.no_padding()
    return path, reference


def as_gguf(folder, repo):
    """What llama.cpp's converter wrote before it recorded case and the pair's separator."""
    path, reference = published(repo)
    root = json.loads(path.read_text())
    special = {token["id"] for token in root["added_tokens"]}
    vocab = root["model"]["vocab"]
    types = [3 if i in special else 1 for i in range(len(vocab))]
    if repo == XLMR:
        fields = {
            "model": "t5",
            "tokens": [piece for piece, _ in vocab],
            "scores": [score for _, score in vocab],
            "precompiled_charsmap": base64.b64decode(root["normalizer"]["precompiled_charsmap"]),
            "remove_extra_whitespaces": True,
            "bos_token_id": 0,
            "eos_token_id": 2,
        }
    else:
        pieces = [reference.id_to_token(i) for i in range(len(vocab))]
        marked = [
            piece if i in special else piece[2:] if piece.startswith("##") else "▁" + piece
            for i, piece in enumerate(pieces)
        ]
        fields = {"model": "bert", "tokens": marked}
    return write_gguf(folder, fields | {"token_type": types}, "bert")


def assert_frames(ours, reference, inputs):
    for given, (ids, first_type) in zip(
        inputs, ours.ask(*({"frame": given} for given in inputs)), strict=True
    ):
        expected = reference.encode(*given)
        assert ids == expected.ids, ascii(given)[:300]
        assert [0] * first_type + [1] * (len(ids) - first_type) == expected.type_ids


def as_quantize_writes(forerun, folder, repo):
    size = published(repo)[1].get_vocab_size()
    sizes = {"hidden_size": 2, "intermediate_size": 2, "num_hidden_layers": 1, "vocab_size": size}
    config = transformers.BertConfig(num_attention_heads=1, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "tokenizer_config.json").write_text("{}")
    return forerun.quantize(folder, "f16", folder / "ours.gguf")


@pytest.mark.parametrize("form", ["folder", "gguf", "ours"])
@pytest.mark.parametrize("repo", [MINILM, CASED, XLMR])
def test_published_tokenizers(build, forerun, tmp_path, repo, form):
    path, reference = published(repo)
    (tmp_path / "tokenizer.json").symlink_to(path)
    write = {"gguf": as_gguf, "ours": functools.partial(as_quantize_writes, forerun)}.get(form)
    ours = Ours(build, write(tmp_path, repo) if write else tmp_path)
    samples = varied()
    pairs = [[first, second] for first, second in zip(samples[:40], samples[1:], strict=False)]
    assert_frames(ours, reference, [[text] for text in samples] + pairs + [["a", ""]])


def test_wordpiece_decodes_as_hugging_face_does(build):
    path, reference = published(CASED)
    ours = Ours(build, path.parent)
    lists = [reference.encode(text).ids for text in texts()]
    assert ours.decode(lists) == reference.decode_batch(lists, skip_special_tokens=False)
    assert ours.decode(lists, 0) == reference.decode_batch(lists)


@pytest.mark.parametrize("repo", [MINILM, XLMR])
def test_long_and_broken_input(build, repo):
    """Anything quadratic would outlast the driver's time limit."""
    path, reference = published(repo)
    unknown = reference.token_to_id("[UNK]" if repo == MINILM else "<unk>")
    size = 1 << 19
    inputs = ["ab" * size, " " * size + "a", "a" + "\u0301\u0323" * (size // 2), b"a \xff\xc3"]
    word, spaces, marks, broken = Ours(build, path.parent).encode(inputs, 0)
    assert word == [unknown] if repo == MINILM else len(word) > size // 4
    assert spaces == reference.encode("a", add_special_tokens=False).ids
    assert marks and broken[0] == spaces[0] and broken[-1] == unknown


def small_wordpiece():
    pieces = ["[UNK]", "[CLS]", "[SEP]", *"aeinstéA ▁", "the", *(f"@@{c}" for c in "aeinsté ")]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    model = models.WordPiece(vocab, continuing_subword_prefix="@@", max_input_chars_per_word=6)
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(pieces[:3])
    return tokenizer


@pytest.mark.parametrize(
    "normalizer",
    [
        normalizers.BertNormalizer(False, False, True, False),
        normalizers.BertNormalizer(True, True, False, True),
        normalizers.Sequence([normalizers.NFD(), normalizers.StripAccents()]),
        normalizers.Sequence([normalizers.Lowercase(), normalizers.Strip()]),
        normalizers.Strip(left=False),
    ],
)
def test_other_normalizers(build, tmp_path, normalizer):
    tokenizer = small_wordpiece()
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "isolated")
    Ours(build, write_folder(tmp_path, tokenizer)).assert_matches(tokenizer, texts())


def template(pair):
    ids = [("[CLS]", 1), ("[SEP]", 2)]
    return processors.TemplateProcessing("[CLS] $A [SEP]", pair, ids)


@pytest.mark.parametrize(
    "processor",
    [
        None,
        processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1)),
        processors.RobertaProcessing(("[SEP]", 2), ("[CLS]", 1)),
        template("[CLS] $B:0 [SEP] [CLS]:1 $A:1"),
    ],
)
def test_other_frames(build, tmp_path, processor):
    tokenizer = small_wordpiece()
    tokenizer.post_processor = processor
    ours = Ours(build, write_folder(tmp_path, tokenizer))
    assert_frames(ours, tokenizer, [["the"], ["ten", "a"], ["", "a"]])


def test_an_odd_pair_template_is_refused_only_for_pairs(build, tmp_path):
    tokenizer = small_wordpiece()
    tokenizer.post_processor = template("$A $B:1 [CLS]:2")
    ours = Ours(build, write_folder(tmp_path, tokenizer))
    ours.assert_ids(["a"], [[1, 3, 2]], ADD_SPECIAL | PARSE_SPECIAL)
    with pytest.raises(Refused, match=f"^{UNSUPPORTED} .*pair"):
        ours.ask({"frame": ["a", "a"]})
