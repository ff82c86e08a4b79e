"""A running server, and a small model that says what a test asks of it."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load_file, save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

DEADLINE = 300

TEMPLATE = """\
{%- for i in range(spin | default(0)) %}{% for j in range(i) if j < 0 %}{% endfor %}{% endfor %}
{%- if tools %}<|im_start|>system
Call these as <tool_call>{"name": ..., "arguments": ...}</tool_call>: {{ tools | tojson }}<|im_end|>
{% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>
{{ m.reasoning_content }}
</think>

{% endif %}{{ m.content or '' }}
{%- for call in m.tool_calls or [] %}{{ '' if loop.first else '\\n' }}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""

# Each piece is a token, after which the model is sure of the next, and at last of the end.
SCRIPTS = {
    "greeting": [b"Hello", b" there,", b" fri", b"end"],
    "thought": [b"<think>\nLet me", b" see.\n</th", b"ink>\n\nIt is", b" four."],
    "stray byte": [b"one ", b"\xe6\xe6", b" two \xe2\x82", b"\xac."],
    "calls": [
        *(b'<tool_call>\n{"name": ', b'"weather", ', b'"arguments": {', b'"city"', b': "', b"Os"),
        *(b"l\xc3\xb8", b" by", b" sea", b'"}}\n</tool_call>\n<tool_call>\n{"name": "wea'),
        *(b'ther", "arguments": {"city": "Li', b'ma"}}\n</tool_call>'),
    ],
}
PIECES = [piece for script in SCRIPTS.values() for piece in script]
END = 256 + len(PIECES) + 1

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "The weather in a city", "parameters": CITY}
TOOLS = [{"type": "function", "function": WEATHER}]
CITIES = [{"city": "Oslø by sea"}, {"city": "Lima"}]
HI = [{"role": "user", "content": "Hi"}]


def says(script):
    """The request fields that start a script. Without them the model babbles and never ends."""
    return {"logit_bias": {str(256 + PIECES.index(SCRIPTS[script][0])): 60}}


def write_tokenizer(folder):
    """A token for each byte, whose id is the byte, and one for each piece."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    letters = {byte: chr(byte) for byte in plain} | {b: chr(256 + i) for i, b in enumerate(others)}
    spellings = [bytes([byte]) for byte in range(256)] + PIECES
    vocabulary = {"".join(letters[b] for b in word): i for i, word in enumerate(spellings)}
    words = Tokenizer(models.BPE(vocabulary, []))
    words.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words.decoder = decoders.ByteLevel()
    words.add_special_tokens([AddedToken(t, special=True) for t in ("<|im_start|>", "<|im_end|>")])
    words.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_model(folder):
    """Random weights fill half of the width. In the other half, each piece has a huge coordinate
    that the layers leave alone, and that the next piece's output row reads."""
    rng = np.random.default_rng(0)

    def random(rows, columns, live_rows=None, gain=1.3):
        weights = rng.standard_normal((rows, columns), np.float32) * gain / columns**0.5
        weights[live_rows or rows :] = 0
        return np.float32(weights)

    inputs, outputs = random(END + 1, 64, gain=8), random(END + 1, 64, 256, gain=3)
    inputs[:, 32:] = outputs[:, 32:] = 0
    for script in SCRIPTS.values():
        ids = [256 + PIECES.index(piece) for piece in script]
        for token, following in zip(ids, [*ids[1:], END], strict=True):
            inputs[token, 32 + token - 256] = 1000
            outputs[following, 32 + token - 256] = 20
    ones = np.ones(64, np.float32)
    tensors = {"model.embed_tokens": inputs, "lm_head": outputs, "model.norm": ones}
    for layer in range(2):
        block = {
            "input_layernorm": ones,
            "post_attention_layernorm": ones,
            "self_attn.o_proj": random(64, 64, 32),
            "mlp.down_proj": random(64, 64, 32),
        }
        block |= {f"self_attn.{name}_proj": random(64, 64) for name in "qkv"}
        block |= {f"mlp.{name}_proj": random(64, 64) for name in ("gate", "up")}
        tensors |= {f"model.layers.{layer}.{name}": weights for name, weights in block.items()}
    save_file({f"{k}.weight": v.copy() for k, v in tensors.items()}, folder / "model.safetensors")
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": END + 1,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 4096,
        "eos_token_id": END,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    return folder


def with_markers(model, folder, markers):
    """The markers take the ids of bytes that UTF-8 never uses."""
    shutil.copytree(model, folder, dirs_exist_ok=True)
    root = json.loads((folder / "tokenizer.json").read_text())
    for i, marker in enumerate(markers):
        root["model"]["vocab"][marker] = root["model"]["vocab"].pop(chr(0xF8 + i))
        root["added_tokens"].append({"id": 0xF8 + i, "content": marker, "special": True})
    (folder / "tokenizer.json").write_text(json.dumps(root))
    return folder


def with_sight(model, folder):
    """As an Idefics3, whose tower makes 4 tokens of any picture. It needs no PyTorch."""
    with_markers(model, folder, ["<image>", "<fake_token_around_image>", "<global-img>"])
    shapes = {"embeddings.patch_embedding": (64, 3, 4, 4), "post_layernorm": (64,)}
    layer = {f"self_attn.{name}_proj": (64, 64) for name in ("q", "k", "v", "out")}
    layer |= {"mlp.fc1": (64, 64), "mlp.fc2": (64, 64), "layer_norm1": (64,), "layer_norm2": (64,)}
    shapes |= {f"encoder.layers.0.{name}": shape for name, shape in layer.items()}
    tower = {f"vision_model.{name}.weight": shape for name, shape in shapes.items()}
    tower |= {f"vision_model.{name}.bias": (64,) for name in shapes}
    tower["vision_model.embeddings.position_embedding.weight"] = (16, 64)
    tower["connector.modality_projection.proj.weight"] = (64, 256)
    rng, file = np.random.default_rng(0), folder / "model.safetensors"
    tensors = {k.replace("model.", "model.text_model."): v for k, v in load_file(file).items()}
    tensors |= {f"model.{k}": rng.standard_normal(v, np.float32) / 8 for k, v in tower.items()}
    save_file(tensors, file)
    vision = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    vision |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    config = {"model_type": "idefics3", "image_token_id": 0xF8, "scale_factor": 2}
    config |= {"text_config": json.loads((model / "config.json").read_text())}
    (folder / "config.json").write_text(json.dumps(config | {"vision_config": vision}))
    processor = {"do_image_splitting": False, "max_image_size": {"longest_edge": 16}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def wait_for(condition):
    """Polls for an event, and returns what showed it."""
    end = time.monotonic() + DEADLINE
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(0.005)
    return found


def read_events(response):
    """The data of a stream's events, as they come."""
    for line in response:
        if line.startswith(b"data: "):
            yield "[DONE]" if line == b"data: [DONE]\n" else json.loads(line[6:].decode())


def http_bytes(path, body, version="1.1", headers=""):
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/{version}\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n"
    return f"{head}{headers}\r\n".encode() + data


class Server:
    """`forerun serve` on a loopback port. Leaving it checks that it stops cleanly."""

    def __init__(self, build, model, *flags, env=None, port=0, warm_cache=False, emulator=()):
        command = [*emulator, build / "forerun", "serve", "-t", 1, "--port", port]
        command += ["-m", model] if model else []
        command += ["--timeout", 10 * DEADLINE, *flags]  # a busy machine makes any client slow
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("LLAMA_")}
        self.process = subprocess.Popen(
            [*map(str, command), *([] if warm_cache else ["--no-warm-cache"])],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env=inherited | (env or {}),
        )
        self.port = port
        self.log = []
        self.reader = threading.Thread(target=lambda: self.log.extend(self.process.stderr))
        self.reader.start()

    def __enter__(self):
        try:
            self.port = self.port or int(wait_for(self.announced_port))
            self.url = f"http://127.0.0.1:{self.port}"
            return self
        except BaseException:
            self.process.kill()
            raise

    def announced_port(self):
        assert self.reader.is_alive(), "".join(self.log)
        found = re.search(r"listening on http://127\.0\.0\.1:(\d+)", "".join(self.log))
        return found and found[1]

    def wait_until_ready(self):
        wait_for(lambda: self.request("GET", "/health")[0] == 200)
        return self

    def __exit__(self, *failure):
        self.process.send_signal(signal.SIGINT)
        try:
            status = self.process.wait(DEADLINE)
        finally:
            self.process.kill()
        self.reader.join()
        assert status == 0, "".join(self.log)

    @contextlib.contextmanager
    def open(self, method, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)
        with contextlib.closing(connection):
            connection.request(method, path, data, headers or {})
            with connection.getresponse() as response:
                yield response

    def request(self, method, path, body=None, headers=None):
        """The status, the JSON or text of the reply, and its headers."""
        with self.open(method, path, body, headers) as response:
            text = response.read().decode()
            is_json = text and "json" in response.headers.get("Content-Type", "")
            return response.status, json.loads(text) if is_json else text, response.headers

    def get(self, path):
        status, reply, _ = self.request("GET", path)
        assert status == 200, reply
        return reply

    def post(self, path, body, status=200):
        found, reply, _ = self.request("POST", path, body)
        assert found == status, reply
        return reply

    def stream(self, path, body):
        with self.open("POST", path, body | {"stream": True}) as response:
            assert response.status == 200, response.read()
            assert response.headers["Content-Type"] == "text/event-stream"
            return list(read_events(response))

    def stream_together(self, bodies):
        """The events of each completion. Others hold every slot until all of them wait."""
        holder = http_bytes("/completion", {"prompt": "a", "n": 256})
        with contextlib.ExitStack() as stack:
            with contextlib.ExitStack() as holders:
                count = 4 * self.get("/props")["total_slots"]
                for _ in range(count):
                    holders.enter_context(self.connect(holder))
                self.wait_for_metric("forerun:http_requests_in_flight", count)
                requests = (self.open("POST", "/completion", b | {"stream": True}) for b in bodies)
                streams = [stack.enter_context(request) for request in requests]
            return [list(read_events(stream)) for stream in streams]

    def connect(self, data=b""):
        """A socket that has sent `data`."""
        client = socket.create_connection(("127.0.0.1", self.port), DEADLINE)
        client.sendall(data)
        return client

    def metrics(self):
        families = text_string_to_metric_families(self.get("/metrics"))
        return {sample.name: sample.value for family in families for sample in family.samples}

    def wait_for_metric(self, name, value):
        wait_for(lambda: self.metrics()[name] == value)

    def wait_until_idle(self):
        self.wait_for_metric("forerun:http_requests_in_flight", 0)
        self.wait_for_metric("forerun:kv_pages_in_use", 0)


@contextlib.contextmanager
def reserved_port():
    """The system gives this port to nobody else, yet a server that names it can listen there."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def serving(build, model, *flags, **options):
    with Server(build, model, *flags, **options) as server:
        yield server.wait_until_ready()
