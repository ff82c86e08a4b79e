"""GGUF's names for ways of splitting text, and what else its tokenizer keys say."""

import family_models as families
import pytest
import tokenizer_support as support
from model_support import Gguf, read_saved_predictions
from test_tokenizer_files import TINY_GGUF, end_tokens
from tokenizer_support import ADD_SPECIAL, Ours, Refused, byte_level, gguf_fields, write_gguf
from tokenizers import pre_tokenizers as pre

UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, ENDING = r"[^\r\n\p{L}\p{N}]?", support.CONTRACTION + "?"
KIMI = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + support.SPACES
)
THOUSANDS = r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|"
GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"
CASED = support.GPT4O.split(r"|\p{N}{1,3}")[0]
BAILING = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s+"
)
ASIAN = "[가-힣ㄱ-ㆎ]+|[！…“”‘’—：；，、-〿︰-﹏]+|[ㄅ-ㄯ]+|[一-龥\u3040-ゟ゠-ヿ]+"  # noqa: RUF001

# name: (whether words are looked up whole, the patterns of the model's own tokenizer)
SPLITS = {
    "kimi-k2": (False, [KIMI]),
    "minicpm5": (True, [r"\p{N}{1,3}", support.LLAMA3.replace("{1,3}", "+")]),
    "falcon3": (True, [support.LLAMA3]),
    "seed-coder": (False, [support.QWEN2.replace(r"\p{N}]+[\r\n]*", r"\p{N}\r\n]+")]),
    "solar-open": (False, [support.QWEN2]),
    "joyai-llm": (False, support.DEEPSEEK3),
    "tekken-num3": (True, [support.TEKKEN.replace(r"|\p{N}|", THOUSANDS)]),
    "ufakzeka": (False, [support.QWEN2.removeprefix(support.CONTRACTION + "|")]),
    "youtu": (True, [ASIAN, support.GPT4O.replace("{1,3}", "")]),
    "llama4": (False, [support.GPT4O]),
    "minimax-m2": (False, [support.GPT4O]),
    "lfm2": (True, [support.LLAMA3]),
    "dbrx": (False, [support.LLAMA3]),
    "pixtral": (True, [support.TEKKEN]),
    "granite-docling": (False, [GPT2]),
    "bailingmoe2": (False, [BAILING]),
    "k2-horizon": (False, [support.LLAMA3.replace(r"\p{L}+", "(?:\\p{L}|\\p{M}|\u200c|\u200d)+")]),
    "flint": (
        False,
        [*support.DEEPSEEK3[:2], CASED + r"| ?[\p{P}\p{S}]+[\r\n]*|" + support.SPACES],
    ),
    "bloom": (False, [BLOOM]),
    "viking": (False, [BLOOM, r"\p{N}"]),
    "default": (False, [r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9][0-9][0-9]"]),
}
ALIASES = [
    *("phi-2", "gigachat", "a.x-4.0", "mellum", "trillion", "roberta-bpe", "exaone4", "jais"),
    *("codeshell", "exaone", "minerva-7b", "mellum2", "falcon-h1", "midm-2.0", "kormo"),
    *("f2llmv2", "domyn-edge", "megrez", "stablelm2", "hunyuan", "grok-2", "kanana2", "talkie"),
    *("hunyuan-dense", "poro-chat", "gpt3-finnish", "jina-v5-nano", "nemotron-3.5-embed"),
    *("bailingmoe", "llada-moe"),
]


@pytest.mark.parametrize("name", SPLITS)
def test_a_name_splits_as_its_model_does(build, tmp_path, name):
    whole, patterns = SPLITS[name]
    reference = byte_level(support.byte_level_splits(*patterns), ignore_merges=whole)
    path = write_gguf(tmp_path, gguf_fields(reference, model="gpt2", pre=name))
    Ours(build, path).assert_matches(reference, support.texts(["1234567", "Hello", "々", "〇"]))


def test_numbers_are_grouped_from_their_end_however_long(build, tmp_path):
    words = byte_level(pre.ByteLevel())
    path = write_gguf(tmp_path, gguf_fields(words, model="gpt2", pre="tekken-num3"))
    number = "1" + "123" * 100_000
    (ids,) = Ours(build, path).encode([number])
    (one,), (three,) = (Ours(build, path).encode([text]) for text in ("1", "123"))
    assert ids == one + three * 100_000


def test_llama_cpp_agrees(build, forerun, llama_cpp, tmp_path):
    """On a text where its stand-ins for the models' patterns are exact."""
    folder = families.save(families.make("qwen3"), tmp_path)
    file = Gguf(forerun.quantize(folder, "f32", tmp_path / "f32.gguf"))
    del file.keys["tokenizer.ggml.add_bos_token"]
    text = " Hello 20245 1234567 it's the.\n\n  The token, (and) $123...\r\n中文の 한 éß  \n a" * 6
    (tmp_path / "text").write_text(text, newline="")
    for name in [*SPLITS, *ALIASES]:
        file.keys["tokenizer.ggml.pre"] = name
        path = file.write(tmp_path / "named.gguf")
        flags = ["-m", path, "-f", tmp_path / "text", "-c", 64, "--chunks", 1, "-t", 1]
        llama_cpp("llama-perplexity", *flags, "--kl-divergence-base", tmp_path / "saved")
        (expected,), _ = read_saved_predictions(tmp_path / "saved")
        (found,) = Ours(build, path).encode([text], ADD_SPECIAL)
        assert found[:64] == expected.tolist(), name


@pytest.mark.parametrize("name", [None, "default"])
def test_llama_3_is_known_without_its_name(build, tmp_path, name):
    reference = byte_level(support.byte_level_splits(support.LLAMA3), ignore_merges=True)
    fields = gguf_fields(reference, model="gpt2", pre=name)
    padding = [f"[PAD{i}]" for i in range(len(fields["tokens"]), 128009)] + ["<|eot_id|>"]
    fields["tokens"] += padding
    fields["token_type"] += [5] * (len(padding) - 1) + [3]
    Ours(build, write_gguf(tmp_path, fields)).assert_matches(reference, support.texts())


def test_gemma_4_always_starts_with_bos(build, tmp_path):
    fields = gguf_fields(support.gemma(), model="gemma4", bos_token_id=1, add_bos_token=False)
    (ids,) = Ours(build, write_gguf(tmp_path, fields, "gemma4")).encode(["the"], ADD_SPECIAL)
    assert ids[0] == 1 and len(ids) > 1


@pytest.mark.parametrize(
    ("extra", "keys", "expected"),
    [
        (["<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", "<|fim_middle|>"], {}, [4, 5, 6, 7]),
        (["<fim_prefix>", "<fim_pad>", "<reponame>"], {}, [4, 6, 7]),
        (["<reponame>"], {}, [4]),
        (["[EOT]", "[EOS]", "[BOS]"], {}, [4, 5, 6]),
        (["<|eot|>", "<|eom|>", "<|python_end|>"], {}, [4, 5, 6]),
        (["<|end|>", "<|flush|>", "<|calls|>"], {}, [4, 6, 7]),
        (["x", "y", "z"], {"fim_pad_token_id": 5, "fim_rep_token_id": 6}, [4, 5, 6]),
        (["x", "y", "z"], {"fim_sep_token_id": 5, "eos_token_ids": [4, 7]}, [4, 5, 7]),
    ],
)
def test_end_tokens(build, tmp_path, extra, keys, expected):
    fields = {"tokens": TINY_GGUF["tokens"] + extra, "token_type": [1] * 3 + [3] * (2 + len(extra))}
    assert end_tokens(build, write_gguf(tmp_path, TINY_GGUF | fields | keys)) == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tokenizer.ggml.normalizer.lowercase", True),
        ("tokenizer.ggml.normalizer.strip_accents", True),
        ("tokenizer.ggml.metaspace.prepend_scheme", "first"),
        ("tokenizer.ggml.suppress_tokens", ["a"]),
    ],
)
def test_a_step_that_we_lack_is_refused(build, tmp_path, key, value):
    with pytest.raises(Refused, match=key):
        Ours(build, write_gguf(tmp_path, TINY_GGUF | {key: value})).encode(["ab"])
