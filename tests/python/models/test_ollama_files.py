"""A model from Ollama's store answers as its llama.cpp twin does, and its layers are obeyed."""

import json
from pathlib import Path

import chat_support as chats
import embedder_models
import family_models as families
import gguf
import model_support as support
import numpy as np
import pytest
import tokenizer_support as tokenizers
from chat_conversations import ANSWER, ONE_CALL, PING, SUNNY, SYSTEM, USER, WEATHER, says, tool
from model_support import Gguf
from ollama_support import Machine

TOKENS = families.TOKENS[:24]
ONE = (np.ones(1, np.float32), gguf.GGMLQuantizationType.F32)


@pytest.fixture
def machine(build, tmp_path):
    return Machine(build, tmp_path / "home")


@pytest.fixture(scope="module")
def tiny(forerun, tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    support.save(support.random_model(), root / "folder")
    return forerun.quantize(root / "folder", "q8_0", root / "tiny.gguf")


# ---- Dialects. Each function makes of llama.cpp's file what Ollama's converter writes. ----


class Edited(Gguf):
    """A key that starts with a dot follows the architecture."""

    @classmethod
    def of(cls, keys):
        file = cls.__new__(cls)
        file.keys, file.kinds, file.tensors = keys, {}, {"token_embd.weight": ONE}
        return file

    def whole(self, key):
        return self.keys["general.architecture"] + key if key.startswith(".") else key

    def get(self, key):
        return self.keys[self.whole(key)]

    def pop(self, key):
        return self.keys.pop(self.whole(key))

    def set(self, key, value):
        self.keys[self.whole(key)] = value
        self.kinds.pop(self.whole(key), None)

    def move(self, old, new):
        self.set(new, self.pop(old))

    def rename(self, old, new):
        assert any(old in name for name in self.tensors), old
        self.tensors = {name.replace(old, new): t for name, t in self.tensors.items()}

    def call(self, architecture):
        old = self.keys["general.architecture"] + "."
        for table in (self.keys, self.kinds):
            for key in [key for key in table if key.startswith(old)]:
                table[f"{architecture}.{key.removeprefix(old)}"] = table.pop(key)
        self.keys["general.architecture"] = architecture

    def add_towers(self):
        self.tensors |= {"v.patch_embd.weight": ONE, "mm.linear_1.weight": ONE, "a.conv.bias": ONE}
        self.set(".vision.block_count", 1)


def gemma3_small(file):
    file.move(".rope.freq_base", ".rope.global.freq_base")
    file.move(".rope.freq_base_swa", ".rope.local.freq_base")


def gemma3_usual(file):
    for key, value in {"": 1e6, "_swa": 1e4}.items():
        file.set(f".rope.freq_base{key}", value)
    file.set(".attention.layer_norm_rms_epsilon", 1e-6)
    file.set(".context_length", 131072)
    file.set(".rope.scaling.type", "linear")
    file.set(".rope.scaling.factor", 8.0)


def gemma3_large(file):
    for key in ("freq_base", "freq_base_swa", "scaling.type", "scaling.factor"):
        file.pop(f".rope.{key}")
    file.pop(".attention.layer_norm_rms_epsilon")
    file.add_towers()
    for key, more in {"tokens": "<image_soft_token>", "scores": 0.0, "token_type": 3}.items():
        file.keys.get(f"tokenizer.ggml.{key}", []).append(more)


def gemma4_usual(file):
    file.set("tokenizer.ggml.model", "gemma4")


def gemma4(file):
    file.set("tokenizer.ggml.model", "llama")
    file.add_towers()
    file.rename("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale")
    for name in [name for name in file.tensors if "ffn_gate_up_exps" in name]:
        data, kind = file.tensors.pop(name)
        for part, half in zip(("gate", "up"), np.split(data, 2, axis=1), strict=True):
            file.tensors[name.replace("gate_up", part)] = (np.ascontiguousarray(half), kind)


def mistral3_usual(file):
    file.set(".rope.scaling.yarn_beta_fast", 4.0)
    file.set(".rope.scaling.yarn_beta_slow", 0.25)


def mistral3(file):
    file.add_towers()
    file.move(".rope.scaling.yarn_beta_fast", ".rope.scaling.beta_fast")
    file.move(".rope.scaling.yarn_beta_slow", ".rope.scaling.beta_slow")
    file.move(".rope.scaling.yarn_log_multiplier", ".rope.scaling.mscale_all_dim")
    file.move(".attention.temperature_scale", ".rope.scaling_beta")
    file.set(".rope.scaling.mscale", 1.0)
    file.set(".image_token_index", 10)
    file.set(".spatial_merge_size", 2)


def qwen35(file):
    file.add_towers()
    heads, layers = file.get(".attention.head_count_kv"), range(file.get(".block_count"))
    recurrent = [f"blk.{i}.ssm_dt.bias" in file.tensors for i in layers]
    file.set(".attention.head_count_kv", [0 if it_is else heads for it_is in recurrent])
    file.set(".rope.dimension_sections", file.get(".rope.dimension_sections")[:3])
    file.set(".mrope_sections", file.get(".rope.dimension_sections"))
    file.set(".rope.mrope_interleaved", True)
    file.set(".ssm.v_head_reordered", True)
    file.set(".image_token_id", 5)
    file.rename("ssm_dt.bias", "ssm_dt")
    file.tensors["mtp.fc.weight"] = ONE


def qwen3_next(file):
    heads, layers = file.get(".attention.head_count_kv"), range(file.get(".block_count"))
    recurrent = [f"blk.{i}.ssm_dt.bias" in file.tensors for i in layers]
    file.set(".attention.head_count_kv", [0 if it_is else heads for it_is in recurrent])
    file.set(".norm_top_k_prob", True)
    file.rename("ssm_dt.bias", "ssm_dt")


def llama4(file):
    file.add_towers()
    file.set(".use_qk_norm", True)
    file.set(".attention.chunk_size", 8192)
    file.set(".attention.head_dim", file.get(".attention.key_length"))


def nemotron(file):
    file.pop(".moe_latent_size")
    file.rename("ffn_latent_down", "ffn_latent_in")
    file.rename("ffn_latent_up", "ffn_latent_out")
    file.tensors["mtp.layers.0.eh_proj.weight"] = ONE


def nemotron_omni(file):
    file.call("nemotron_h_omni")
    file.add_towers()


def lfm2(file):
    file.set(".feed_forward_length", file.get(".feed_forward_length") * 3 // 2)
    file.rename("token_embd_norm", "output_norm")


def gpt_oss(file):
    file.call("gptoss")
    file.pop(".rope.scaling.type")
    file.pop(".expert_feed_forward_length")
    file.set("tokenizer.ggml.pre", "default")
    file.rename("attn_output", "attn_out")
    file.rename("attn_sinks.weight", "attn_sinks")
    file.rename("post_attention_norm", "ffn_norm")


def glm(file):
    file.call("glm4moelite")
    file.set(".attention.head_count_kv", file.get(".attention.head_count"))
    for side in ("key", "value"):
        latent = file.get(f".attention.{side}_length")
        file.set(f".attention.{side}_length", file.get(f".attention.{side}_length_mla"))
        file.set(f".attention.{side}_length_mla", latent)


DIALECTS = [
    ("gemma3", None, gemma3_small),
    ("gemma3", gemma3_usual, gemma3_large),
    ("gemma4-moe", gemma4_usual, gemma4),
    ("ministral3", mistral3_usual, mistral3),
    ("qwen35", None, qwen35),
    ("qwen35-moe", None, qwen35),
    ("qwen3-next", None, qwen3_next),
    ("llama4", None, llama4),
    ("nemotron-h-latent", None, nemotron),
    ("nemotron-h-moe", None, nemotron_omni),
    ("lfm2", None, lfm2),
    ("gpt-oss", None, gpt_oss),
    ("glm-flash", None, glm),
]


@pytest.mark.parametrize(
    ("name", "prepare", "convert"), DIALECTS, ids=lambda x: getattr(x, "__name__", x)
)
def test_a_dialect_gives_the_bits_of_its_twin(
    forerun, machine, llama_cpp_convert, tmp_path, name, prepare, convert
):
    llama_cpp_convert(families.save(families.make(name), tmp_path / "folder"))
    file = Edited(tmp_path / "folder/plain.gguf")
    if prepare:
        prepare(file)
    expected = forerun.logits(file.write(tmp_path / "twin.gguf"), TOKENS)
    convert(file)
    path = machine.ollama.add("m", file.write(tmp_path / "ollama.gguf"))
    assert np.array_equal(forerun.logits(path, TOKENS), expected)
    assert set(machine.models()) == {"m:latest"}
    copies = [
        forerun.quantize(tmp_path / f"{source}.gguf", "f16", tmp_path / f"{source}-f16.gguf")
        for source in ("twin", "ollama")
    ]
    assert np.array_equal(*(forerun.logits(copy, TOKENS) for copy in copies))
    if name == "qwen35":
        file.set(".ssm.v_head_reordered", False)
        message = forerun.refusal("info", "-m", file.write(tmp_path / "early.gguf"))
        assert "v_head_reordered is false" in message


def test_embeddinggemma_gives_the_bits_of_its_twin(forerun, machine, llama_cpp_convert, tmp_path):
    def embed(model):
        return forerun("embed", "-m", model, stdin=b"Hello there\n").stdout

    folder = embedder_models.make("gemma", tmp_path).folder
    llama_cpp_convert(folder)
    file = Edited(folder / "plain.gguf")
    file.call("gemma3")
    file.set(".attention.causal", False)
    file.move(".rope.freq_base_swa", ".rope.local.freq_base")
    for old, new in {"dense_2": "dense.0", "dense_3": "dense.1", "output_norm": "norm"}.items():
        file.rename(old, new)
    path = machine.ollama.add("m", file.write(tmp_path / "m.gguf"), template="{{ .Prompt }}")
    assert embed(path) == embed(folder / "plain.gguf")
    assert machine.models()["m:latest"]["abilities"] == 2


def test_llama_3_needs_no_name_for_its_pre_tokenizer(forerun, tiny, tmp_path):
    file = Edited(tiny)
    file.tensors = {}
    tokens = file.get("tokenizer.ggml.tokens")
    tokens += ["907", *(f"~{i}" for i in range(len(tokens) + 1, 128009)), "<|eot_id|>"]
    kinds = file.get("tokenizer.ggml.token_type")
    kinds += [1] * (128009 - len(kinds)) + [3]
    file.pop("tokenizer.ggml.pre")
    found = forerun.json("tokenize", "-m", file.write(tmp_path / "m.gguf"), "-p", "9074")
    # Only Llama 3's takes digits three at a time, and whole words without a merge.
    assert found == [tokens.index(t) for t in ("907", "4")]


@pytest.mark.parametrize(
    ("architecture", "stated", "meant"),
    [
        ("llama4", "default", "llama4"),
        ("nemotron_h_moe", "default", "pixtral"),
        ("qwen3next", "qwen35", "qwen2"),
    ],
)
def test_a_misnamed_pre_tokenizer_is_known_by_its_family(
    build, tmp_path, architecture, stated, meant
):
    words = tokenizers.byte_level(tokenizers.byte_level_splits(tokenizers.LLAMA3))

    def encode(architecture, name):
        fields = tokenizers.gguf_fields(words, model="gpt2", pre=name)
        path = tokenizers.write_gguf(tmp_path, fields, architecture)
        return tokenizers.Ours(build, path).encode(tokenizers.texts())

    assert encode(architecture, stated) == encode("llama", meant) != encode("llama", stated)


def test_shards_are_joined(forerun, machine, tiny, tmp_path):
    Gguf(tiny).write(tmp_path / "part.gguf", split_max_tensors=8)
    parts = sorted(tmp_path.glob("part-*"))
    path = machine.ollama.add("m", *reversed(parts))
    assert np.array_equal(forerun.logits(path, TOKENS), forerun.logits(tiny, TOKENS))
    assert "says that there are" in forerun.refusal(
        "info", "-m", machine.ollama.add("m", *parts[1:])
    )


# ---- Layers ----


def answer(machine, model, *flags):
    return machine.forerun("run", "-m", model, "--raw", "-p", "Hello there", *flags).stdout


def test_parameters_are_the_defaults(machine, tiny):
    params = {"temperature": 1.5, "top_k": 7, "seed": 3, "num_predict": 12, "num_gpu": 99}
    flags = ["--temp", 1.5, "--top-k", 7, "-s", 3, "-n", 12, "--top-p", 0.9, "--min-p", 0]
    machine.ollama.add("m", tiny, params=params)
    expected = answer(machine, tiny, *flags)
    assert answer(machine, "m") == expected != answer(machine, "m", "-s", 4)
    stop = next(c for c in expected[3:] if c.isascii() and c.isalpha())
    machine.ollama.add("m", tiny, params=params | {"stop": [stop]})
    assert answer(machine, "m") == answer(machine, tiny, *flags, "--stop", stop) != expected


def test_an_adapter_is_applied(machine, tiny, tmp_path):
    adapter = Edited(tiny)
    rows, width = (
        adapter.tensors["blk.0.attn_v.weight"][0].shape[0],
        adapter.get(".embedding_length"),
    )
    adapter.keys = {"general.architecture": "llama", "general.type": "adapter"}
    adapter.keys |= {"adapter.type": "lora", "adapter.lora.alpha": 8.0}
    random = np.random.default_rng(0)
    adapter.tensors = {
        f"blk.0.attn_v.weight.lora_{side}": (random.standard_normal(shape, np.float32), ONE[1])
        for side, shape in {"a": (4, width), "b": (rows, 4)}.items()
    }
    machine.ollama.add("m", tiny, adapter=adapter.write(tmp_path / "lora.gguf"))
    greedy = ["--temp", 0, "-n", 12]
    expected = answer(machine, tiny, "--lora", tmp_path / "lora.gguf", *greedy)
    assert answer(machine, "m", *greedy) == expected != answer(machine, tiny, *greedy)

    (machine.home / "text").write_text("Hello there")
    refused = machine.forerun("perplexity", "-m", "m", "-f", "text", status=2).stderr
    assert "has an adapter" in refused
    refused = machine.forerun("quantize", "m", "--quant", "q8_0", "-o", "m.gguf", status=2).stderr
    assert Path(refused.split()[-1]).read_bytes() == tiny.read_bytes()


def prompt_of(machine, *messages):
    (machine.home / "chat.json").write_text(json.dumps({"messages": messages}))
    return machine.forerun("template", "-m", "m", "-f", "chat.json").stdout


SIMPLE = """{{ if .System }}[{{ .System }}]{{ end -}}
  Q: {{ .Prompt }} "A": {{ .Response }}<end>"""


def test_the_system_text_the_opening_and_a_simple_template_are_obeyed(machine, tiny, tmp_path):
    file = Edited(tiny)
    file.set("tokenizer.chat_template", "{{ messages }}")
    file.set("tokenizer.ggml.add_bos_token", False)
    opening = [says("user", "1"), says("assistant", "2")]
    machine.ollama.add(
        "m", file.write(tmp_path / "m.gguf"), system="Arr", messages=opening, template=SIMPLE
    )
    assert prompt_of(machine, USER, USER) == '[Arr]Q: 1 "A": 2<end>Q: Hi\n\nHi "A": '
    assert prompt_of(machine, SYSTEM, USER) == '[Be brief.]Q: 1 "A": 2<end>Q: Hi "A": '


LOOP = """{{- $said := printf "<%s|%s>\\n" .System "x" }}
{{- range $i, $m := .Messages }}{{/* a note */}}
{{- $last := eq (len (slice $.Messages $i)) 1 }}
{{- if eq $m.Role "system" }}{{ continue }}
{{- else if and $said (ne .Role "assistant") }}{{ $said }}{{ $said = "" }}
{{- end }}{{ .Role }} says {{ .Content }}{{ if not $last }}; {{ else }}?{{ end }}
{{- end }}"""


def test_a_template_that_loops_is_translated(machine, tiny):
    machine.ollama.add("m", tiny, template=LOOP)
    expected = "<Be brief.|x>\nuser says Hi\n\nHi; assistant says Hello!; user says Hi?"
    assert prompt_of(machine, SYSTEM, USER, USER, ANSWER, USER) == expected


def test_a_chat_is_refused_if_only_the_go_template_says_something(machine, tiny):
    stock = "{{ if .Tools }}Call these.{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}\n"
    stock += "{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
    machine.ollama.add("m", tiny, template=stock)
    assert prompt_of(machine, USER) == "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"

    run = ["run", "m", "Hi", "-n", 1]
    cases = {stock + "Aye, cap'n!\n": """says "Aye, cap'n!\"""", "{{ json . }}": "cannot be run;"}
    for template, words in cases.items():
        machine.ollama.add("m", tiny, template=template)
        assert words in machine.forerun(*run, status=2).stderr
    machine.forerun(*run, "--raw")
    machine.forerun(*run, "--chat-template", "chatml")


# ---- Our templates for the families ----

CALL = says("assistant", "", tool_calls=ONE_CALL)
THOUGHT = {"reasoning_content": "Hmm.", "thinking": "Hmm."}
PLAIN = [
    [SYSTEM, USER],
    [SYSTEM, USER, ANSWER, says("user", "More"), ANSWER | THOUGHT, says("user", "?")],
]
CALLING = [
    [SYSTEM, USER, CALL | THOUGHT, SUNNY],
    [SYSTEM, USER, CALL | THOUGHT, SUNNY, ANSWER, says("user", "?")],
]
SETTINGS = [{"chat_template_kwargs": {"enable_thinking": on}} for on in (True, False)]
TOOLS = {"tools": [tool(WEATHER | {"description": "The weather"}), tool(PING)]}

# The published template, and the architecture, token and renderer that choose ours.
FAMILIES = [
    ("llama-3.2", "llama", "<|start_header_id|>", ""),
    ("qwen2.5", "qwen2", "<|im_start|>", ""),
    ("qwen3", "qwen3", "<think>", ""),
    ("qwen3-coder", "qwen3moe", "<think>", "qwen3-coder"),
    ("qwen3.5", "qwen35", "<think>", "qwen3.5"),
    ("gemma-3", "gemma3", "<start_of_turn>", ""),
    ("gemma-4", "gemma4", "<|turn>", "gemma4"),
    ("mistral-nemo", "llama", "[INST]", ""),
    ("ministral-3-reasoning", "mistral3", "[ARGS]", ""),
    ("gpt-oss", "gptoss", "<|start|>", ""),
    ("glm-4.7-flash", "glm4moelite", "<arg_key>", "glm-4.7"),
    ("lfm2.5", "lfm2moe", "<|im_start|>", "lfm2-thinking"),
    ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "nemotron_h_moe", "<|im_start|>", "nemotron-3-nano"),
]


@pytest.mark.parametrize(("name", "architecture", "token", "renderer"), FAMILIES)
def test_our_template_renders_as_the_published_one(
    request, build, machine, shared_data, tmp_path, name, architecture, token, renderer
):
    file = Edited.of({"general.architecture": architecture, "tokenizer.ggml.tokens": [token]})
    path = machine.ollama.add("m", file.write(tmp_path / "m.gguf"), config={"renderer": renderer})
    ours = machine.store("show", path)["template"]
    folder = shared_data / "chat-templates"
    if name.startswith("NVIDIA"):
        folder = request.getfixturevalue("llama_cpp_source") / "models/templates"
    published = (folder / f"{name}.jinja").read_text()

    requests = [{"messages": m} | extra for m in PLAIN for extra in [{}, *SETTINGS]]
    if name not in ("qwen2.5", "ministral-3-reasoning"):  # whose system text is a layer in Ollama
        requests += [{"messages": [USER]}, {"messages": [USER]} | TOOLS]
    if name == "mistral-nemo":  # which drops the system text after a call
        requests += [{"messages": m[1:]} | TOOLS for m in CALLING]
    elif name != "gemma-3":
        requests += [{"messages": m} | TOOLS for m in PLAIN + CALLING]
    found = chats.run(build, [chats.case(ours, asked) for asked in requests])
    for asked, rendered in zip(requests, found, strict=True):
        assert rendered.text == chats.reference(published, asked)
