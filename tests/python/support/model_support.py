"""What the model tests share: the command, small models made by transformers, and GGUF editing."""

import copy
import functools
import json
import os
import subprocess

import gguf
import numpy as np
import pytest
import safetensors.torch
import tokenizer_support
import torch
import transformers
from gguf_support import Reader
from tokenizers import pre_tokenizers

torch.set_num_threads(1)  # its threads spin, which is slow on a busy machine

VOCABULARY = 2531  # the tokenizer's, and some padding
TOKENS = np.random.default_rng(0).integers(0, VOCABULARY, 150)
TEXT = " ".join(
    np.random.default_rng(1).choice(
        ["the", "The", "and", "token", "HTTP", "123", "it's", ",", "."], 700
    )
)


class Forerun:
    def __init__(self, build):
        self.build = build

    def __call__(self, *arguments, status=0, stdin=b"", env=None):
        """The finished process, with its output as text and its line ends untouched."""
        command = [self.build / "forerun", *map(str, arguments)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, env=os.environ | (env or {}), timeout=600
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        return done

    def start(self, *arguments):
        command = [self.build / "forerun", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **pipes)

    def call(self, *arguments):
        process = self.start(*arguments)
        out, err = process.communicate(timeout=600)
        return process.returncode, out, err

    def json(self, *arguments):
        status, out, err = self.call(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    def refusal(self, *arguments, status=2):
        """The one line that a failure prints."""
        found, out, err = self.call(*arguments)
        assert (found, out) == (status, ""), err
        progress = ("calibrating: ", "quantising: ", "scoring: ")
        lines = [line for line in err.splitlines() if not line.startswith(progress)]
        (line,) = [line for line in lines if " weights, context " not in line]
        return line

    def quantize(self, model, kind, output, *flags):
        status, out, err = self.call("quantize", "-m", model, "--quant", kind, "-o", output, *flags)
        assert (status, out) == (0, ""), err
        return output

    def logits(self, model, tokens=TOKENS, *memory_mib):
        command = [self.build / "tests" / "logits", model, *map(str, memory_mib)]
        done = subprocess.run(command, input=np.int32(tokens).tobytes(), capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return np.frombuffer(done.stdout, np.float32).reshape(len(tokens), -1)


@functools.cache
def tokenizer():
    return tokenizer_support.byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False))


def small_config(config_class, **changes):
    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "rms_norm_eps": 0.02,
        "bos_token_id": tokenizer().token_to_id("<s>"),
        "eos_token_id": tokenizer().token_to_id("</s>"),
    }
    return config_class(**copy.deepcopy(settings | changes))  # it edits nested settings in place


def random_model(family="Llama", dtype=torch.float32, seed=0, **settings):
    """Weights keep each layer's output as large as its input, so that every detail shows."""
    config = small_config(getattr(transformers, f"{family}Config"), **settings)
    model = getattr(transformers, f"{family}ForCausalLM")(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(seed)
    for name, weights in model.named_parameters():
        noise = torch.randn(weights.shape, generator=generator)
        if weights.ndim == 2:
            noise *= 1.3 / weights.shape[1] ** 0.5
        else:
            noise = noise * 0.3 + ("norm" in name)
        weights.copy_(noise.to(dtype))
    return model


def save(model, folder, dtype=torch.float32, words=None, **options):
    """The model itself stays in float32, with its rotary table unrounded."""
    state = {name: weights.to(dtype) for name, weights in model.named_parameters()}
    return save_pretrained(model, folder, words, state_dict=state, **options)


def save_pretrained(model, folder, words=None, **options):
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder, **options)
    names = {"bos_token": "<s>", "eos_token": "</s>"}
    return tokenizer_support.write_folder(folder, words or tokenizer(), tokenizer_config=names)


def write_tensors(folder, tensors):
    own = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}
    safetensors.torch.save_file(own, folder / "model.safetensors")


def edit_tensors(folder, change):
    write_tensors(folder, change(safetensors.torch.load_file(folder / "model.safetensors")))


def edit_json(path, **changes):
    """A value of None removes its key."""
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: v for k, v in content.items() if v is not None}))


def reference_logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(torch.tensor(np.array([tokens]))).logits[0].numpy()


def relative_error(found, expected):
    """Of the worst position."""
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


def log_softmax(logits):
    return torch.tensor(logits, dtype=torch.float64).log_softmax(-1).numpy()


def divergences(base_logits, logits):
    base = log_softmax(base_logits)
    return (np.exp(base) * (base - log_softmax(logits))).sum(-1)


class Gguf:
    """A file's keys and tensors, read and written by the gguf package."""

    def __init__(self, path):
        reader = Reader(path)
        fields = {k: field for k, field in reader.fields.items() if not k.startswith("GGUF.")}
        self.keys = {key: field.contents() for key, field in fields.items()}
        self.kinds = {key: field.types for key, field in fields.items()}
        self.tensors = {t.name: (np.array(t.data), t.tensor_type) for t in reader.tensors}

    def write(self, path, **options):
        writer = gguf.GGUFWriter(path, self.keys["general.architecture"], **options)
        for key, value in self.keys.items():
            if key != "general.architecture":
                kinds = self.kinds.get(key) or [gguf.GGUFValueType.get_type(value)]
                writer.add_key_value(key, value, *kinds)
        for name, (data, kind) in self.tensors.items():
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


# The converter writes keys with these starts even for a model without such a tensor.
LEFTOVERS = {"feed_forward": "ffn_down.", "classifier": "cls.", "ssm": "ssm_", "expert": "_exps"}


def assert_written_alike(path, converters):
    """A file of ours has the tensors of llama.cpp's converter, and the keys of its architecture."""
    ours, theirs = Gguf(path), Gguf(converters)
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, (data, _) in theirs.tensors.items():
        np.testing.assert_allclose(
            ours.tensors[name][0], data, rtol=1e-5, strict=True, err_msg=name
        )
    prefix = theirs.keys["general.architecture"] + "."
    assert ours.keys["general.architecture"] + "." == prefix
    names = " ".join(theirs.tensors)
    idle = tuple(prefix + key for key, tensor in LEFTOVERS.items() if tensor not in names)
    if prefix == "phi3." and "rope_factors" not in names:
        idle += ("phi3.rope.scaling",)
    idle += ("llama4.attention.rope_pattern",)  # llama.cpp has one of its own
    if prefix.startswith("nemotron"):  # it has no RoPE, and another key for its epsilon
        idle += (prefix + "rope.dim", prefix + "attention.layer_norm_rms")

    def agrees(key, value):
        if key not in ours.keys:
            return value == 0
        is_same_kind = ours.kinds[key] == theirs.kinds[key]
        if isinstance(value, list) and not is_same_kind:  # one number may stand for every layer's
            return set(value) == {ours.keys[key]}
        return is_same_kind and ours.keys[key] == pytest.approx(value)

    differences = {
        key: (ours.keys.get(key), value)
        for key, value in theirs.keys.items()
        if key.startswith(prefix) and not key.startswith(idle) and not agrees(key, value)
    }
    assert not differences, differences


def scaled(kind, **parameters):
    """Settings for a RoPE scaling whose original length is a third of TOKENS."""
    rope = {"rope_type": kind, "rope_theta": 500.0, "factor": 4.0, **parameters}
    if kind != "linear":
        rope["original_max_position_embeddings"] = 48
    return {"rope_parameters": rope, "max_position_embeddings": 192}


SCALINGS = {
    "linear": scaled("linear"),
    "llama3": scaled("llama3", low_freq_factor=1.5, high_freq_factor=5.0),
    "yarn": scaled("yarn"),
    "yarn-ramp": scaled("yarn", beta_fast=4.0, beta_slow=0.5, truncate=False),
    "yarn-magnitude": scaled("yarn", attention_factor=0.8),
    "yarn-mscale": scaled("yarn", mscale=2.0, mscale_all_dim=0.5),
}


def read_saved_predictions(path):
    """The tokens and scored log-probabilities that llama-perplexity saves, in 16 bits each."""
    size, vocabulary, chunks = np.fromfile(path, np.int32, 3, offset=8)
    tokens = np.fromfile(path, np.int32, size * chunks, offset=20).reshape(chunks, size)
    row = np.dtype([("scale", "f4", (1,)), ("least", "f4", (1,)), ("steps", "u2", (vocabulary,))])
    rows = np.fromfile(path, row, offset=20 + tokens.nbytes)
    return tokens, rows["least"] + rows["scale"] * rows["steps"]


def llama_cpp_predictions(llama_cpp, path, folder):
    """The first 128 tokens of TEXT, and llama.cpp's log-probabilities for their second half."""
    (folder / "text").write_text(TEXT)
    flags = ["-m", path, "-f", folder / "text", "-c", 128, "--chunks", 1, "-t", 1]
    llama_cpp("llama-perplexity", *flags, "--kl-divergence-base", folder / "saved")
    (tokens,), predictions = read_saved_predictions(folder / "saved")
    return tokens, predictions
