"""convert_with_llama_cpp.py SOURCE: runs the converters in llama.cpp's SOURCE folder.

Each line of input is a job: a function below and its arguments, as a JSON list. Each gets a line
of output: null, or a traceback. One process does them all, since importing PyTorch takes longer
than most jobs, and it is not pytest's, since the converter needs its own gguf package."""

import contextlib
import functools
import json
import runpy
import sys
import traceback
from pathlib import Path
from unittest import mock

import rare_collections  # noqa: F401

SOURCE = Path(sys.argv[1])
sys.path[:0] = [str(SOURCE), str(SOURCE / "gguf-py")]

import conversion  # noqa: E402
import gguf  # noqa: E402
import torch  # noqa: E402

MTP_COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")


def script(name, *arguments):
    with mock.patch.object(sys, "argv", [name, *map(str, arguments)]):
        runpy.run_path(str(SOURCE / name), run_name="__main__")


def set_vocab(self):
    """The converter knows only published tokenizers."""
    folder = self.target_model_dir or self.dir_model
    words = json.loads((folder / "tokenizer.json").read_text())
    ids = words["model"]["vocab"] | {t["content"]: t["id"] for t in words["added_tokens"]}
    self.gguf_writer.add_tokenizer_model("gpt2")
    self.gguf_writer.add_tokenizer_pre("gpt-2")
    self.gguf_writer.add_token_list(sorted(ids, key=ids.get))
    if getattr(self, "is_rerank", False) or (folder / "processor_config.json").exists():
        # Its template spells added tokens.
        added = {t["id"]: 3 if t["special"] else 4 for t in words["added_tokens"]}
        self.gguf_writer.add_token_types([added.get(i, 1) for i in range(len(ids))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(self.gguf_writer)


def tests_vocabulary(writer):
    if writer.model_arch != gguf.MODEL_ARCH.DFLASH:
        return mock.patch.object(writer, "set_vocab", functools.partial(set_vocab, writer))
    # A block drafter's converter calls its target's, and then adds the mask token.
    settings = conversion.ModelBase.load_hparams(writer.target_model_dir, False)
    kind = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    return mock.patch.object(conversion.get_model_class(kind), "set_vocab", set_vocab)


def spell_as_published(folder):
    """For Mamba hybrids the converter knows only the makers' own settings. It misreads what
    transformers saves, and what transformers makes of a dense Nemotron-H's."""
    config = folder / "config.json"
    settings = json.loads(config.read_text())
    if settings.get("model_type") == "granitemoehybrid":
        names = {"linear_attention": "mamba", "full_attention": "attention"}
        settings["layer_types"] = [names.get(kind, kind) for kind in settings["layer_types"]]
    elif settings.get("model_type") == "nemotron_h":
        letters = {"linear_attention": "M", "full_attention": "*", "mlp": "-", "moe": "E"}
        pattern = "".join(letters[kind] for kind in settings.pop("layers_block_type"))
        settings |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
        if "E" not in pattern:
            del settings["num_experts_per_tok"]
    else:
        return contextlib.nullcontext()
    config.write_text(json.dumps(settings))
    return mock.patch.object(conversion.ModelBase, "load_hparams", lambda *_, **__: dict(settings))


def random_model(path):
    with spell_as_published(Path(path)):
        convert_both_ways(Path(path))


def convert_both_ways(folder):
    settings = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    kind = kind.replace("UnifiedForCausalLM", "UnifiedForConditionalGeneration")
    converter = conversion.get_model_class(kind)
    known = gguf.MODEL_TENSORS[converter.model_arch]
    no_mtp = not any(map(settings.get, MTP_COUNTS))
    keeps_fp8 = "config_groups" in settings.get("quantization_config", {})
    types = gguf.LlamaFileType.GUESSED if keeps_fp8 else gguf.LlamaFileType.ALL_F32
    with mock.patch.object(converter, "no_mtp", no_mtp):
        for name, fuse in (("plain", False), ("fused", True)):
            output = folder / f"{name}.gguf"
            options = {
                "fuse_qkv": fuse and gguf.MODEL_TENSOR.ATTN_QKV in known,
                "fuse_gate_up_exps": fuse and gguf.MODEL_TENSOR.FFN_GATE_UP_EXP in known,
                "eager": True,
                "sentence_transformers_dense_modules": (folder / "modules.json").exists(),
                "target_model_dir": folder / "target" if (folder / "target").exists() else None,
            }
            converter.module_paths = []  # EmbeddingGemma's would keep those of the last run
            model = converter(folder, types, output, **options)
            writer = getattr(model, "impl", model)  # Mistral 3's passes the work on
            with tests_vocabulary(writer):
                model.write()
        if (folder / "peft").exists():
            flags = ["--base", folder, "--outtype", "f32", "--outfile", folder / "lora.gguf"]
            script("convert_lora_to_gguf.py", *flags, folder / "peft")


JOBS = {"random_model": random_model, "script": script}

torch.set_num_threads(1)
for line in sys.stdin:
    job, *arguments = json.loads(line)
    failure = None
    try:
        with contextlib.redirect_stdout(sys.stderr):
            JOBS[job](*arguments)
    except (Exception, SystemExit):
        failure = traceback.format_exc()
    print(json.dumps(failure), flush=True)
