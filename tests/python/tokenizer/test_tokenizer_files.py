"""What is read from which file, and how bad files are refused."""

import copy
import json

import pytest
from tokenizer_support import (
    ADD_SPECIAL,
    LIMIT,
    MALFORMED,
    NOT_FOUND,
    UNSUPPORTED,
    Ours,
    Refused,
    write_folder,
    write_gguf,
)

TINY = {
    "added_tokens": [
        {"id": 3, "content": "<s>", "special": True},
        {"id": 4, "content": "</s>", "special": True},
    ],
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
}

TINY_GGUF = {
    "model": "gpt2",
    "pre": "gpt-2",
    "tokens": ["a", "b", "ab", "<s>", "</s>"],
    "token_type": [1, 1, 1, 3, 3],
    "merges": ["a b"],
    "bos_token_id": 3,
    "eos_token_id": 4,
}


def end_tokens(build, path):
    return sorted(Ours(build, path).ask({"end_tokens": True})[0])


def test_named_tokens_and_bos_from_the_config(build, tmp_path):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "a", "add_bos_token": True}
    names = [{"token": name} for name in ("bos_token", "eos_token", "pad_token", "add_bos_token")]
    token_map = {"eos_token": "</s>", "pad_token": "b"}
    write_folder(tmp_path, TINY, tokenizer_config=config, special_tokens_map=token_map)
    ours = Ours(build, tmp_path)
    assert ours.ask(*names) == ["<s>", "</s>", "b", None]
    assert ours.encode(["ab"], ADD_SPECIAL) == [[3, 2]]

    config["added_tokens_decoder"] = {"6": {"content": "<new>"}}
    write_folder(tmp_path, TINY, tokenizer_config=config)
    assert ours.ask(*names) == ["<s>", "a", "b", None]
    assert ours.encode(["a<new>"]) == [[0, 6]]
    assert ours.ask({"size": True}, {"decode": [0, 5, 6]}) == [7, "a<new>"]


def test_end_tokens_of_a_folder(build, tmp_path):
    write_folder(tmp_path, TINY, tokenizer_config={"eos_token": "</s>"}, config={"eos_token_id": 2})
    assert end_tokens(build, tmp_path) == [2, 4]
    write_folder(tmp_path, TINY, generation_config={"eos_token_id": [3, 4, 1]})
    assert end_tokens(build, tmp_path) == [1, 3, 4]


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        (["<|im_end|>", "<|im_start|>", "<|end|>"], [3, 4, 5, 7]),
        (["<|end|>", "<|return|>", "<|call|>"], [3, 4, 6, 7]),
        (["<|user|>", "<|assistant|>", "<|observation|>"], [3, 4, 5, 7]),
        (["<|user|>", "<|assistant|>", "<|system|>"], [3, 4]),
        (["<turn|>", "<|turn>", "<|tool_response>"], [3, 4, 5, 7]),
    ],
)
def test_end_tokens_of_gguf(build, tmp_path, extra, expected):
    fields = {"tokens": TINY_GGUF["tokens"] + extra, "token_type": [1] * 3 + [3] * 5}
    path = write_gguf(tmp_path, TINY_GGUF | fields | {"eot_token_id": 3})
    assert end_tokens(build, path) == expected


@pytest.mark.parametrize(
    ("fields", "ids"),
    [
        ({}, [2]),
        ({"pre": "llama-bpe"}, [3, 2]),
        ({"pre": "llama-bpe", "add_bos_token": False}, [2]),
        ({"add_bos_token": True, "add_eos_token": True, "padding_token_id": 2**32 - 1}, [3, 2, 4]),
    ],
)
def test_what_gguf_adds(build, tmp_path, fields, ids):
    assert Ours(build, write_gguf(tmp_path, TINY_GGUF | fields)).encode(["ab"], ADD_SPECIAL) == [
        ids
    ]


def test_chat_templates(build, tmp_path):
    def templates(path):
        return Ours(build, path).ask({"template": "default"}, {"template": "tool_use"})

    assert templates(write_folder(tmp_path, TINY)) == [None, None]
    write_folder(tmp_path, TINY, chat_template={"chat_template": "json"})
    assert templates(tmp_path) == ["json", None]
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]
    write_folder(tmp_path, TINY, tokenizer_config={"chat_template": named})
    assert templates(tmp_path) == ["listed", "tools"]
    (tmp_path / "chat_template.jinja").write_text("file", encoding="utf-8-sig")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates" / "tool_use.jinja").write_text("tool file")
    assert templates(tmp_path) == ["file", "tool file"]

    fields = {
        "tokenizer.chat_template": "one",
        "tokenizer.chat_template.tool_use": "two",
        "tokenizer.chat_templates": ["tool_use"],
    }
    assert templates(write_gguf(tmp_path, TINY_GGUF | fields)) == ["one", "two"]


def test_byte_order_mark_and_crlf(build, tmp_path):
    text = json.dumps(TINY, indent=2)
    (tmp_path / "tokenizer.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Ours(build, tmp_path).encode(["aab"]) == [[0, 2]]


def assert_refused(build, path, status, words, text="ab"):
    with pytest.raises(Refused) as caught:
        Ours(build, path).encode([text])
    assert caught.value.status == status
    assert words in caught.value.message
    return caught.value.message


def split(regex, **options):
    return {"type": "Split", "pattern": {"Regex": regex}, **options}


def charsmap(base64):
    return {"type": "Precompiled", "precompiled_charsmap": base64}


def template(ids):
    single = [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]
    return {"type": "TemplateProcessing", "single": single, "special_tokens": {"<s>": {"ids": ids}}}


@pytest.mark.parametrize(
    ("key", "value", "status", "words"),
    [
        ("model", None, MALFORMED, '"model" is missing'),
        ("model.type", "WordLevel", UNSUPPORTED, '"WordLevel"'),
        ("model.type", "Unigram", MALFORMED, "pieces and scores"),
        ("model.type", "WordPiece", MALFORMED, "needs an unk_token"),
        ("model", {"type": "Unigram", "vocab": [["a", 0]], "unk_id": 9}, MALFORMED, "unk_id is 9"),
        ("model", {"type": "Unigram", "byte_fallback": True}, UNSUPPORTED, "byte_fallback"),
        ("model.dropout", 0.1, UNSUPPORTED, "dropout"),
        ("model.end_of_word_suffix", "</w>", UNSUPPORTED, "end_of_word_suffix"),
        ("model.vocab", [], MALFORMED, '"vocab" object'),
        ("model.vocab.a", -1, MALFORMED, 'the id of "a"'),
        ("model.vocab.a", 2**40, MALFORMED, 'the id of "a"'),
        ("model.vocab.a", 1, MALFORMED, 'id 1 belongs to both "a" and "b"'),
        ("model.merges", ["a c"], MALFORMED, 'merge 0 needs "c"'),
        ("model.merges", ["a b", ["b", "a"]], MALFORMED, 'merge 1 needs "ba"'),
        ("model.merges", [["a"]], MALFORMED, "merge 0 is not a pair"),
        ("model.unk_token", "<unk>", MALFORMED, 'unk_token "<unk>"'),
        ("added_tokens", [{"id": 0, "content": "x\ny"}], MALFORMED, "id 0 belongs to both"),
        ("added_tokens", [{"id": 5, "content": "a"}], MALFORMED, "both id 0 and id 5"),
        ("added_tokens", [{"id": 5}], MALFORMED, "no content"),
        ("normalizer", {"type": "Nmt"}, UNSUPPORTED, 'normalizer "Nmt"'),
        ("normalizer", charsmap("?"), MALFORMED, "not base64"),
        ("normalizer", charsmap("CAAAAAAA"), MALFORMED, "cut short"),
        ("normalizer", {"type": "Prepend"}, MALFORMED, '"prepend"'),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 33}, LIMIT, "32"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, UNSUPPORTED, '"UnicodeScripts"'),
        ("pre_tokenizer", {}, MALFORMED, "no type"),
        ("pre_tokenizer", split("a", behavior="Odd"), UNSUPPORTED, '"Odd"'),
        ("pre_tokenizer", split("(a"), UNSUPPORTED, "missing closing parenthesis"),
        ("pre_tokenizer", split("[a&&b]"), UNSUPPORTED, 'at "&&b]"'),
        ("pre_tokenizer", split("a{1,3}+"), UNSUPPORTED, 'at "}+"'),
        ("pre_tokenizer", split(r"\h"), UNSUPPORTED, "unsupported syntax"),
        ("pre_tokenizer", split("a\\"), UNSUPPORTED, "unsupported syntax"),
        ("pre_tokenizer", split("(*ACCEPT)"), UNSUPPORTED, "unsupported syntax"),
        ("post_processor", {"type": "BertProcessing"}, MALFORMED, '"cls"'),
        ("post_processor", template([5]), MALFORMED, "is 5, but the ids run from 0 to 4"),
        ("post_processor", template(None), MALFORMED, 'no ids for "<s>"'),
        ("decoder", {"type": "CTC"}, UNSUPPORTED, '"CTC"'),
        ("decoder", {"type": "Strip", "content": " ", "start": 2}, UNSUPPORTED, '"Strip"'),
    ],
)
def test_bad_tokenizer_json(build, tmp_path, key, value, status, words):
    root = parent = copy.deepcopy(TINY)
    *outer, last = key.split(".")
    for name in outer:
        parent = parent[name]
    parent[last] = value
    message = assert_refused(build, write_folder(tmp_path, root), status, words)
    assert message.startswith(f"{tmp_path}/tokenizer.json: ")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"generation_config": {"eos_token_id": [9]}}, "generation_config.json: eos_token_id is 9"),
        ({"tokenizer_config": {"chat_template": 1}}, "tokenizer_config.json: chat_template"),
        ({"tokenizer_config": []}, "tokenizer_config.json: expected a JSON object"),
    ],
)
def test_bad_side_files(build, tmp_path, files, words):
    assert_refused(build, write_folder(tmp_path, TINY, **files), MALFORMED, words)


def test_folder_without_a_tokenizer(build, tmp_path):
    assert_refused(build, tmp_path, NOT_FOUND, "has no tokenizer.json")


def test_a_pattern_that_explodes(build, tmp_path):
    write_folder(tmp_path, TINY | {"pre_tokenizer": split("(a|aa)+$")})
    assert_refused(build, tmp_path, LIMIT, "backtracks too much", text="a" * 80 + "b")


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"model": None}, MALFORMED, "tokenizer.ggml.model is missing"),
        ({"model": "rwkv"}, UNSUPPORTED, '"rwkv"'),
        ({"model": "bert"}, MALFORMED, "unknown_token_id is missing"),
        ({"model": "t5"}, MALFORMED, "scores is missing"),
        ({"model": "t5", "precompiled_charsmap": [256]}, MALFORMED, "is not bytes"),
        ({"model": "llama"}, MALFORMED, "scores is missing"),
        ({"model": "llama", "scores": [0.0]}, MALFORMED, "scores has 1 entries for 5 tokens"),
        ({"model": "llama", "remove_extra_whitespaces": True}, UNSUPPORTED, "remove_extra"),
        ({"pre": None}, UNSUPPORTED, "tokenizer.ggml.pre is missing"),
        ({"pre": "novel"}, UNSUPPORTED, '"novel"'),
        ({"tokens": "a"}, MALFORMED, "tokens is not an array"),
        ({"tokens": [1] * 5}, MALFORMED, "token 0 is not a string"),
        ({"token_type": [1]}, MALFORMED, "token_type has 1 entries for 5 tokens"),
        ({"token_type": [1, 1, 1, 1, 9]}, MALFORMED, "type of token 4"),
        ({"merges": None}, MALFORMED, "merges is missing"),
        ({"merges": ["ab"]}, MALFORMED, "merge 0 is not a pair"),
        ({"merges": ["a z"]}, MALFORMED, 'merge 0 needs "z"'),
        ({"bos_token_id": 5}, MALFORMED, "bos_token_id is 5, but the ids run from 0 to 4"),
    ],
)
def test_bad_gguf(build, tmp_path, fields, status, words):
    path = write_gguf(tmp_path, TINY_GGUF | fields)
    assert assert_refused(build, path, status, words).startswith(f"{path}: ")
