"""convert_with_llama_cpp.py SOURCE FOLDER...: runs the converter in llama.cpp's SOURCE folder, and
leaves plain.gguf and fused.gguf in each FOLDER. It knows only published tokenizers, so it is told
what the tests' one is."""

import sys
from pathlib import Path

source, *folders = map(Path, sys.argv[1:])
sys.dont_write_bytecode = True
sys.path[:0] = [str(source), str(source / "gguf-py")]

import conversion  # noqa: E402
import gguf  # noqa: E402
from conversion.base import TextModel  # noqa: E402

TextModel.get_vocab_base_pre = lambda *_: "gpt-2"

for folder in folders:
    settings = conversion.ModelBase.load_hparams(folder, False)
    kind = conversion.get_model_architecture(settings, conversion.ModelType.TEXT)
    converter = conversion.get_model_class(kind)
    converter.set_vocab = TextModel._set_vocab_gpt2
    converter.no_mtp = not settings.get("num_nextn_predict_layers")
    for name, fuse in (("plain", False), ("fused", True)):
        output = folder / f"{name}.gguf"
        options = {"fuse_qkv": fuse, "fuse_gate_up_exps": fuse, "eager": True}
        converter(folder, gguf.LlamaFileType.ALL_F32, output, **options).write()
