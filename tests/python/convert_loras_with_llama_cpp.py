"""convert_loras_with_llama_cpp.py SOURCE FOLDER...: runs the adapter converter in llama.cpp's
SOURCE folder on each FOLDER/peft, whose model is in FOLDER, and leaves FOLDER/lora.gguf."""

import runpy
import sys
from pathlib import Path

source, *folders = map(Path, sys.argv[1:])
sys.dont_write_bytecode = True
sys.path[:0] = [str(source), str(source / "gguf-py")]

import conversion  # noqa: E402

conversion.ModelBase.no_mtp = True  # the tests' models predict no further tokens

for folder in folders:
    flags = ["--base", folder, "--outtype", "f32", "--outfile", folder / "lora.gguf"]
    sys.argv = ["convert", *map(str, flags), str(folder / "peft")]
    runpy.run_path(str(source / "convert_lora_to_gguf.py"), run_name="__main__")
