"""Measures the mean KL divergence of a build from transformers in float32, on real text.

With the default model it is a gate, and fails if the arithmetic has cost quality. The build needs
its `logits` target. See docs/internals/development.md.
"""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import numpy as np
from bench import QUESTIONS, ROOT, read_articles
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "forerun" / "quality"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# A case is the weights' type and the KV cache's. "file" leaves the weights as they are stored.
CASES = ["file/f16", "q8_0/f16", "q8_0/q8_0", "q4_0/f16", "q4_0/q8_0"]
CHUNKS = {512: 16, 8000: 1}  # by their length in tokens
QUOTED = 500  # tokens

# What release 0.1.0 gives. New arithmetic is held to these, and does not replace them.
RELEASED = {
    (512, "file/f16"): 3.011e-7,
    (512, "q8_0/f16"): 0.003787,
    (512, "q8_0/q8_0"): 0.004010,
    (512, "q4_0/f16"): 0.2387,
    (512, "q4_0/q8_0"): 0.2384,
    (8000, "file/f16"): 9.172e-7,
    (8000, "q8_0/f16"): 0.003845,
    (8000, "q8_0/q8_0"): 0.004081,
    (8000, "q4_0/f16"): 0.2801,
    (8000, "q4_0/q8_0"): 0.2798,
}
MOST_GROWTH = 1.05
MOST_UNQUANTISED = 0.001

BLOCK = 250  # positions whose logits exist at once

Floats = NDArray[np.float32]
Tokens = NDArray[np.int32]  # [chunk][position]


def default_model() -> Path:
    patterns = ["*.safetensors", "*.json", "merges.txt"]
    return Path(snapshot_download(MODEL, allow_patterns=patterns, ignore_patterns=["onnx/*"]))


def read_chunks(model: Path, questions: Path, length: int, count: int) -> Tokens:
    """Spec-Bench's news articles, one after another. They do not refer to each other, so a long
    chunk ends by quoting its start, which only attention across all of it can predict."""
    ids = Tokenizer.from_file(str(model / "tokenizer.json")).encode(read_articles(questions)).ids
    if len(ids) < length * count:
        sys.exit(f"the articles have {len(ids)} tokens, too few for {count} chunks of {length}")
    chunks = np.array(ids[: length * count], np.int32).reshape(count, length)
    if length >= 4 * QUOTED:
        chunks[:, -QUOTED:] = chunks[:, QUOTED : 2 * QUOTED]
    return chunks


def run_transformers(model: Path, chunks: Tokens) -> dict[str, Any]:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    # Only the running layer is in float32, so that a larger model fits in memory.
    network = transformers.AutoModelForCausalLM.from_pretrained(model, dtype="auto")
    stored = network.dtype
    for part in (network.model.embed_tokens, network.model.norm, network.lm_head):
        part.float()
    for layer in network.model.layers:
        layer.register_forward_pre_hook(lambda module, _: module.float() and None)
        layer.register_forward_hook(lambda module, *_: module.to(stored) and None)

    ids = torch.tensor(chunks, dtype=torch.long)
    with torch.no_grad():
        states = network.model(ids, use_cache=False).last_hidden_state.flatten(0, 1)
        head = network.lm_head.weight.detach() / getattr(network.config, "logits_scaling", 1)
        first = network(ids[:1, :1]).logits[0, 0]
        if not torch.allclose(first, head @ states[0], atol=0.01):
            sys.exit(f"{model} caps its logits, which this script does not")
    return {"states": states.numpy(), "head": head.numpy()}


def reference(model: Path, chunks: Tokens) -> tuple[Floats, Floats]:
    """The last hidden states, [position][width], and the output matrix, [vocabulary][width].
    Their product is the logits, which would take gigabytes to keep."""
    key = hashlib.sha256(f"{version('transformers')} {chunks.shape} {chunks.tolist()}".encode())
    for path in sorted([model / "config.json", *model.glob("*.safetensors")]):
        with path.open("rb") as file:
            key.update(hashlib.file_digest(file, "sha256").digest())
    path = CACHE / f"{key.hexdigest()[:32]}.npz"
    if not path.exists():
        print(f"Running transformers once, for {path}", file=sys.stderr)
        arrays = run_transformers(model, chunks)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as draft:
            np.savez(draft, **arrays)
        Path(draft.name).replace(path)
    with np.load(path) as saved:
        return saved["states"], saved["head"]


def start(stack: ExitStack, build: Path, weights: Path, case: str, chunks: Tokens) -> IO[bytes]:
    """Gives the stream of a case's logits."""
    quant, kv = case.split("/")
    flags = ["-t", "1", "-c", str(chunks.shape[1]), "-k", kv, *["-q", quant] * (quant != "file")]
    command = [str(build / "tests" / "logits"), *flags, str(weights)]
    with tempfile.TemporaryFile() as ids:
        chunks.tofile(ids)
        ids.seek(0)
        driver = stack.enter_context(subprocess.Popen(command, stdin=ids, stdout=subprocess.PIPE))
    assert driver.stdout
    return driver.stdout


def divergences(base: Floats, streams: list[IO[bytes]]) -> Iterator[float]:
    """Of each stream's next logits from `base`. With p the base's probabilities and d the errors
    of the logits less their mean under p, that is log(sum(p exp(d))), which loses no digits."""
    p = np.exp(base - base.max())
    p /= p.sum()
    for stream in streams:
        logits = np.frombuffer(stream.read(base.nbytes), np.float32)
        if logits.size < base.size:
            sys.exit("forerun stopped early")
        errors = logits - base
        errors -= p @ errors
        yield np.log1p(p @ (np.exp(errors) - 1))


def measure(
    build: Path, weights: Path, cases: list[str], chunks: Tokens, base: tuple[Floats, Floats]
) -> Floats:
    """Divergences, [position][case]. The cases run side by side, to share the base's logits."""
    states, head = base
    with ExitStack() as stack:
        streams = [start(stack, build, weights, case, chunks) for case in cases]
        blocks = (states[at : at + BLOCK] @ head.T for at in range(0, len(states), BLOCK))
        return np.array([list(divergences(row, streams)) for block in blocks for row in block])


def limit(length: int, case: str) -> float:
    return MOST_UNQUANTISED if case == "file/f16" else MOST_GROWTH * RELEASED[length, case]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--lengths", type=int, nargs="+", choices=CHUNKS, default=list(CHUNKS))
    parser.add_argument("--cases", nargs="+", default=CASES, help=f"default: {' '.join(CASES)}")
    parser.add_argument("--model", type=Path, help="another model's Hugging Face folder")
    parser.add_argument("--weights", type=Path, help="for forerun, if not the model's own")
    parser.add_argument("--chunks", type=int, help="another count of chunks")
    parser.add_argument("--questions", type=Path, default=QUESTIONS, help="Spec-Bench's file")
    given = parser.parse_args()
    for needed in (given.questions, given.build / "tests" / "logits"):
        if not needed.exists():
            parser.error(f"there is no {needed}")
    if not all(case.count("/") == 1 for case in given.cases):
        parser.error("a case is two types, as in q4_0/f16")
    model = given.model or default_model()

    passed = True
    print("| Tokens | Weights/KV | Mean KL | Against the release | Gate |\n|--:|---|--:|--:|---|")
    for length in given.lengths:
        chunks = read_chunks(model, given.questions, length, given.chunks or CHUNKS[length])
        base = reference(model, chunks)
        found = measure(given.build, given.weights or model, given.cases, chunks, base)
        for case, mean in zip(given.cases, found.mean(0, np.float64), strict=True):
            growth = verdict = ""
            if (length, case) in RELEASED and not (given.model or given.chunks):
                growth = f"{mean / RELEASED[length, case] - 1:+.1%}"
                verdict = "passes" if mean <= limit(length, case) else "FAILS"
                passed &= verdict == "passes"
            print(f"| {length} | {case} | {mean:.4g} | {growth} | {verdict} |", flush=True)
    sys.exit(0 if passed else "The divergence is past its limit.")


if __name__ == "__main__":
    main()
