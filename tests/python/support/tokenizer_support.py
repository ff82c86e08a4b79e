"""What the tokenizer tests share: the driver, texts, and small tokenizers of each family."""

import functools
import json
import random
import subprocess

import gguf
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

ADD_SPECIAL, PARSE_SPECIAL = 1, 2
SPELL_SPECIAL = 1
MALFORMED, UNSUPPORTED, NOT_FOUND, LIMIT = 2, 3, 4, 5


class Refused(Exception):
    def __init__(self, line):
        status, self.message = line.split(" ", 1)
        self.status = int(status)
        super().__init__(line)


class Ours:
    """forerun's tokenizer for a folder or a GGUF file."""

    def __init__(self, build, path):
        self.command = [build / "tests" / "tokenizer_driver", path]

    def ask(self, *requests):
        done = subprocess.run(
            self.command, input=json.dumps(requests).encode(), capture_output=True, timeout=120
        )
        if done.returncode == 2:
            (line,) = done.stderr.decode().splitlines()
            raise Refused(line)
        assert done.returncode == 0, done.stderr.decode()
        return [json.loads(line) for line in done.stdout.splitlines()]

    def encode(self, texts, flags=PARSE_SPECIAL, plain=()):
        raw = [text.encode() if isinstance(text, str) else text for text in texts]
        return self.ask(*({"encode": text.hex(), "flags": flags, "plain": plain} for text in raw))

    def decode(self, lists, flags=SPELL_SPECIAL):
        return self.ask(*({"decode": ids, "flags": flags} for ids in lists))

    def assert_ids(self, texts, expected, flags=PARSE_SPECIAL):
        for text, found, ids in zip(texts, self.encode(texts, flags), expected, strict=True):
            assert found == ids, ascii(text[:300])

    def assert_matches(self, reference, texts):
        expected = [reference.encode(text, add_special_tokens=False).ids for text in texts]
        self.assert_ids(texts, expected)


SAMPLES = [
    "",
    " ",
    "Hello, world! It's 9:45, and we'll've DON'T paid $1,234,567.89 (or 10%).",
    "def f(x):\n\tif x <= 0:\r\n        return {'a': [1, 22, 333, 4444]}  # camelCaseHTTP/\n\n\n",
    "中文分词，日本語のテキストとカタカナ。한국어 문장 ภาษาไทย हिन्दी العربية Привет",
    "👩‍👩‍👧‍👦 🇯🇵 👍🏽 ❤️ 🦙",
    "  lead and trail  \n \n\t x\u00a0y\u3000z\u180e \u180e\u2028\u2029\x85\x0b\x0c\x1c\ufeff ",
    "".join(map(chr, range(0x180))),
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u1100\u1161\u11a8 \uac00\u11a7 ﬁ ½ ① ｱ \ufdfa",
    "a\0b \0\0 a\x04b t\x04he \U00040000 \U0010ffff ▁ ▁▁x <0x41>",
]

FRAGMENTS = [
    *"aeinst AZÉéßſǅʰ0179²٣Ⅷ.,!?'\"/-_$+`<>|中文のカ한😀▁ﬁ",
    *"\0\x04\x1c\x1f\x7f\t\n\r\x0b\x85\xa0\xad\u180e\u2003\u200b\u200d\u2028\u3000",
    *"\u0301\u0323\u0308\u093f\u0958\u1100\u1161\u11a7\u11a8\uac00\u212b\ufffd\U00040000",
    *["  ", "    ", "\n\n", "\r\n", " \n", "'s", "'T", "'ll", "'RE", "123", "20245"],
    *["the", " the", "The", " and", "ing", "HTTP", "camelCase", " token", "://", "...", "aaaa"],
]


def random_texts(seed, count, extra=()):
    rng = random.Random(seed)
    pool = FRAGMENTS + [" "] * 8 + list(extra) * 4
    return ["".join(rng.choices(pool, k=rng.randint(1, 24))) for _ in range(count)]


def texts(extra=()):
    return SAMPLES + random_texts(1, 400, extra)


# The merges that this teaches cross every kind of boundary, so a wrong split changes the ids.
CORPUS = SAMPLES[:6] + random_texts(2, 1500)

CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTION + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = (
    CONTRACTION + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)
GPT4O = TEKKEN.replace("|", CONTRACTION + "?|", 2).replace(r"|\p{N}|", r"|\p{N}{1,3}|")
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|" + SPACES,
]


def byte_level_splits(*patterns):
    splits = [pre.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


@functools.cache
def trained(byte_level):
    """(pieces, merges), learnt without splitting."""
    tokenizer = Tokenizer(models.BPE())
    options = {"vocab_size": 2500, "show_progress": False}
    if byte_level:
        tokenizer.pre_tokenizer = byte_level_splits()
        options["initial_alphabet"] = pre.ByteLevel.alphabet()
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(**options))
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(m) for m in model["merges"]]


def bpe(pieces, merges, **options):
    return Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges, **options))


def byte_level(pre_tokenizer, normalizer=None, **options):
    pieces, merges = trained(True)
    # No merge leads to the last piece, so only ignore_merges finds it.
    tokenizer = bpe([*pieces, "ĠHello", "Hello"], merges, **options)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def sentencepiece_style(normalizer=None, pre_tokenizer=None, strip=1, **options):
    pieces, merges = trained(False)
    options = {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True} | options
    bytes_ = [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer = bpe(["<unk>", "<s>", "</s>", *bytes_, *pieces], merges, **options)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", strip, 0)])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


def llama2():
    edits = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    return sentencepiece_style(normalizers.Sequence(edits))


def gemma(split_at=" "):
    split = pre.Split(split_at, "merged_with_previous")
    return sentencepiece_style(normalizers.Replace(" ", "▁"), split, strip=0)


def with_template(tokenizer, single):
    ids = [(text, tokenizer.token_to_id(text)) for text in ("<s>", "</s>")]
    template = processors.TemplateProcessing(single=single, special_tokens=ids)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def write_folder(folder, tokenizer, **files):
    """`tokenizer` is a Tokenizer or its JSON. Each keyword is a file's name without ".json"."""
    if isinstance(tokenizer, Tokenizer):
        tokenizer = json.loads(tokenizer.to_str())
    for name, content in {"tokenizer": tokenizer, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def gguf_fields(tokenizer, **fields):
    """The metadata that llama.cpp's converter derives from a Tokenizer."""
    added = tokenizer.get_added_tokens_decoder()
    ids = range(tokenizer.get_vocab_size())
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    return {
        "tokens": [tokenizer.id_to_token(i) for i in ids],
        "token_type": [(3 if added[i].special else 4) if i in added else 1 for i in ids],
        "merges": [" ".join(merge) for merge in merges],
        **fields,
    }


def write_gguf(folder, fields, architecture="llama"):
    """Keys without a dot go under tokenizer.ggml. A value of None leaves its key out."""
    path = folder / "vocabulary.gguf"
    writer = gguf.GGUFWriter(path, architecture)
    adders = {
        list: writer.add_array,
        bytes: writer.add_array,
        str: writer.add_string,
        bool: writer.add_bool,
        int: writer.add_uint32,
    }
    for key, value in fields.items():
        if value is not None:
            adders[type(value)](key if "." in key else f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path
