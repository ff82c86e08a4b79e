"""llama.cpp's converters, whose files are the ones that users download."""

import json
import subprocess
import sys
from pathlib import Path


class Converter:
    def __init__(self, source, log):
        self.log = log
        command = [sys.executable, Path(__file__).with_name("convert_with_llama_cpp.py"), source]
        with log.open("w") as output:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": output}
            self.process = subprocess.Popen(command, text=True, **pipes)

    def __call__(self, *folders):
        """Takes the tests' random models and heads, and leaves plain.gguf and fused.gguf in each
        folder. An adapter in `peft` inside it becomes lora.gguf. An EAGLE-3 head's folder has its
        model's inside it, as `target`."""
        for folder in folders:
            self.run("random_model", folder)

    def published(self, folder, kind, output):
        """The unchanged script, which takes only tokenizers that it knows."""
        self.run("script", "convert_hf_to_gguf.py", folder, "--outtype", kind, "--outfile", output)
        return output

    def projector(self, folder, kind="f32"):
        """A vision model's tower."""
        output = folder / f"tower-{kind}" / f"mmproj-{kind}.gguf"
        output.parent.mkdir(exist_ok=True)
        flags = ["--mmproj", "--outtype", kind, "--outfile", output]
        self.run("script", "convert_hf_to_gguf.py", folder, *flags)
        return output

    def run(self, *job):
        print(json.dumps(list(map(str, job))), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        assert reply == "null\n", json.loads(reply) if reply else self.log.read_text()[-2000:]

    def close(self):
        self.process.terminate()  # PyTorch takes seconds to exit by itself
        self.process.communicate()
