"""llama.cpp's converters, whose files are the ones that users download, and its server."""

import contextlib
import http.client
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from server_support import DEADLINE, reserved_port, wait_for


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

    def projector(self, folder, kind="f32", into=None):
        """A vision model's tower."""
        output = (into or folder) / f"tower-{kind}" / f"mmproj-{kind}.gguf"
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


@contextlib.contextmanager
def llama_server(programs, *flags):
    """Gives a function that posts JSON to a path, once the server is ready."""
    with reserved_port() as port, tempfile.NamedTemporaryFile() as log:
        command = [programs / "llama-server", *flags, "--host", "127.0.0.1", "--port", port]
        command += ["-t", 1, "-np", 1]

        def try_post(path, body):
            assert server.poll() is None, Path(log.name).read_text(errors="replace")[-2000:]
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=DEADLINE)
            with contextlib.closing(connection), contextlib.suppress(ConnectionRefusedError):
                connection.request("POST", path, json.dumps(body))
                response = connection.getresponse()
                return json.load(response) if response.status != 503 else None

        with subprocess.Popen(list(map(str, command)), stderr=log, stdout=log) as server:
            try:
                yield lambda path, body: wait_for(lambda: try_post(path, body))
            finally:
                server.terminate()
