"""Small random embedders and rerankers as sentence-transformers folders, with their references."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import family_models as families
import model_support as support
import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, processors

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE = "the river bank was steep and a small boat drifted past old mills near town"
QUERY = "where did the boat go"
QUESTION = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: {}\n<Query>: {}\n<Document>: {}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)
TASK = "Given a web search query, retrieve relevant passages that answer the query"


def texts(*lengths):
    random = np.random.default_rng(0)
    return [" ".join(random.choice(SENTENCE.split(), length)) for length in lengths]


def download(repo):
    from huggingface_hub import errors, snapshot_download

    try:
        return Path(snapshot_download(repo, allow_patterns=["*.json", "model.safetensors"]))
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError):
        pytest.skip("needs embedding models from Hugging Face")


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def write_modules(folder, pooling, dense=(), normalize=True):
    """`dense` has a linear layer and an activation's class for each."""
    kinds = ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]
    modules = [
        {"idx": i, "path": f"{i}_{kind}" * bool(i), "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling" / "config.json", {f"pooling_mode_{pooling}": True})
    for i, (linear, activation) in enumerate(dense, 2):
        settings = {
            "in_features": linear.in_features,
            "out_features": linear.out_features,
            "activation_function": f"{activation.__module__}.{activation.__name__}",
        }
        write_json(folder / f"{i}_Dense" / "config.json", settings)
        weights = {f"linear.{name}": w for name, w in linear.state_dict().items()}
        save_file(weights, folder / f"{i}_Dense" / "model.safetensors")


@dataclass
class Reference:
    folder: Path
    model: torch.nn.Module
    words: Tokenizer
    pooling: str = "rank"
    dense: list = field(default_factory=list)

    def run(self, *pair):
        encoded = self.words.encode(*pair)
        inputs = {"input_ids": torch.tensor([encoded.ids])}
        if self.model.config.model_type in ("bert", "nomic_bert"):
            inputs["token_type_ids"] = torch.tensor([encoded.type_ids])
        with torch.no_grad():
            return self.model(**inputs)

    def states(self, text):
        return self.run(text).last_hidden_state[0]

    def embed(self, text):
        states = self.states(text)
        row = {"mean_tokens": states.mean(0), "cls_token": states[0], "lasttoken": states[-1]}
        row = row[self.pooling]
        for linear, activation in self.dense:
            row = activation()(linear(row))
        return torch.nn.functional.normalize(row, dim=0).detach().numpy()

    def score(self, query, text, task=TASK):
        if self.model.config.model_type != "qwen3":
            return self.run(query, text).logits.item()
        logits = self.run(QUESTION.format(task, query, text)).logits[0, -1]
        return (logits[self.words.token_to_id("yes")] - logits[self.words.token_to_id("no")]).item()


def real(repo):
    folder = download(repo)
    words = Tokenizer.from_file(str(folder / "tokenizer.json"))
    words.no_padding()
    words.no_truncation()
    if "cross-encoder" in repo:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        return Reference(folder, model, words)
    return Reference(folder, transformers.AutoModel.from_pretrained(folder), words, "mean_tokens")


ENCODER = {"layer_norm_eps": 0.02, "max_position_embeddings": 700}
ROBERTA = ENCODER | {"type_vocab_size": 1, "pad_token_id": 1, "intermediate_size": 80}
DECODER = {"num_key_value_heads": 2, "head_dim": 32, "max_position_embeddings": 2048}
GEMMA = DECODER | {
    "num_hidden_layers": 6,
    "use_bidirectional_attention": True,
    "sliding_window": 38,
    "query_pre_attn_scalar": 32,
}
# Nomic's own folders, which llama.cpp's converter expects, state these too.
NOMIC_KEYS = {
    **{"n_embd": 64, "n_head": 4, "n_inner": 96, "n_layer": 2, "n_positions": 8192},
    **{"layer_norm_epsilon": 0.02, "activation_function": "swiglu", "rotary_emb_base": 1000},
    **{"rotary_emb_fraction": 1.0, "rotary_emb_scale_base": None, "rotary_scaling_factor": 2},
    **dict.fromkeys(("causal", "prenorm", "rotary_emb_interleaved", "qkv_proj_bias"), False),
    **dict.fromkeys(("mlp_fc1_bias", "mlp_fc2_bias", "use_rms_norm"), False),
}

# transformers' class, its settings, the pooling, and how the tokenizer frames a text.
KINDS = {
    "bert": ("BertModel", ENCODER, "cls_token", "bert"),
    "xlm-roberta": ("XLMRobertaModel", ROBERTA, "mean_tokens", "roberta"),
    "roberta": ("RobertaModel", ROBERTA, "mean_tokens", "roberta"),
    "nomic-bert": ("NomicBertModel", ENCODER, "mean_tokens", "bert"),
    "qwen3": ("Qwen3Model", DECODER, "lasttoken", "$A </s>"),
    "gemma": ("Gemma3TextModel", GEMMA, "mean_tokens", "<s> $A </s>"),
    "bert-reranker": ("BertForSequenceClassification", ENCODER, None, "bert"),
    "xlm-reranker": ("XLMRobertaForSequenceClassification", ROBERTA, None, "roberta"),
    "qwen3-reranker": ("Qwen3ForCausalLM", DECODER, None, None),
}


def tokenizer(frame):
    if frame == "bert":
        words = Tokenizer.from_file(str(download(MINILM) / "tokenizer.json"))
        words.no_padding()
        words.no_truncation()
        return words
    words = Tokenizer.from_str(support.tokenizer().to_str())
    start, end = ((name, words.token_to_id(name)) for name in ("<s>", "</s>"))
    if frame == "roberta":
        words.post_processor = processors.RobertaProcessing(end, start, add_prefix_space=False)
    elif frame:
        words.post_processor = processors.TemplateProcessing(frame, special_tokens=[start, end])
    else:
        words.add_special_tokens(["<|im_start|>", "<|im_end|>"])
        words.add_tokens(["yes", "no"])
    return words


def make(name, parent):
    class_name, own, pooling, frame = KINDS[name]
    model_class, words = getattr(transformers, class_name), tokenizer(frame)
    settings = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_labels": 1}
    settings |= {"num_attention_heads": 4, "vocab_size": words.get_vocab_size()}
    if frame != "bert":
        settings |= {"bos_token_id": words.token_to_id("<s>")}
        settings |= {"eos_token_id": words.token_to_id("</s>")}
    model = model_class(model_class.config_class(**settings | own)).eval().requires_grad_(False)
    families.randomise(model, seed=0)
    folder = parent / name
    model.save_pretrained(folder)
    words.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    if frame == "bert":
        named = json.loads((download(MINILM) / "tokenizer_config.json").read_text())
        del named["model_max_length"]
    write_json(folder / "tokenizer_config.json", named)
    if name == "nomic-bert":
        write_json(
            folder / "config.json", json.loads((folder / "config.json").read_text()) | NOMIC_KEYS
        )
    if not pooling:
        return Reference(folder, model, words)
    torch.manual_seed(0)
    sizes = [(64, 160), (160, 64)] if name == "gemma" else []
    dense = [(torch.nn.Linear(*size, bias=False), torch.nn.Identity) for size in sizes]
    write_modules(folder, pooling, dense)
    return Reference(folder, model, words, pooling, dense)
