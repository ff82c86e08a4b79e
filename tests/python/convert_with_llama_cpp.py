"""convert_with_llama_cpp.py SOURCE FOLDER...: runs the converter in llama.cpp's SOURCE folder, and
leaves plain.gguf and fused.gguf in each FOLDER. It knows only published tokenizers, so the tests'
one is written here. An EAGLE-3 head's folder has its model's as `target` inside it."""

import json
import sys
from pathlib import Path

source, *folders = map(Path, sys.argv[1:])
sys.dont_write_bytecode = True
sys.path[:0] = [str(source), str(source / "gguf-py")]

import conversion  # noqa: E402
import gguf  # noqa: E402

MTP_COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")


def set_vocab(self):
    folder = self.target_model_dir or self.dir_model
    words = json.loads((folder / "tokenizer.json").read_text())
    ids = words["model"]["vocab"] | {t["content"]: t["id"] for t in words["added_tokens"]}
    self.gguf_writer.add_tokenizer_model("gpt2")
    self.gguf_writer.add_tokenizer_pre("gpt-2")
    self.gguf_writer.add_token_list(sorted(ids, key=ids.get))
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(self.gguf_writer)


for folder in folders:
    settings = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    kind = kind.replace("UnifiedForCausalLM", "UnifiedForConditionalGeneration")
    converter = conversion.get_model_class(kind)
    converter.set_vocab = set_vocab
    converter.no_mtp = not any(map(settings.get, MTP_COUNTS))
    known = gguf.MODEL_TENSORS[converter.model_arch]
    for name, fuse in (("plain", False), ("fused", True)):
        output = folder / f"{name}.gguf"
        options = {
            "fuse_qkv": fuse and gguf.MODEL_TENSOR.ATTN_QKV in known,
            "fuse_gate_up_exps": fuse and gguf.MODEL_TENSOR.FFN_GATE_UP_EXP in known,
            "eager": True,
            "target_model_dir": folder / "target" if (folder / "target").exists() else None,
        }
        converter(folder, gguf.LlamaFileType.ALL_F32, output, **options).write()
