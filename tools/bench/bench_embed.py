"""Times embedding passages of mixed length, beside llama-server and sentence-transformers.

    bench_embed.py MODEL-Q8_0.gguf QUESTIONS.jsonl --llama llama.cpp/build
    bench_embed.py MODEL-Q8_0.gguf QUESTIONS.jsonl --folder FOLDER --onnx model.onnx int8.onnx

The passages are cut from the articles in QUESTIONS, which is Spec-Bench's file. The servers are
asked through /v1/embeddings, and sentence-transformers is called directly. Each peer first tries
several settings on other passages, and runs with its fastest. --onnx needs the package
sentence-transformers[onnx]. See docs/performance.md.
"""

import argparse
import base64
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from bench import FORERUN, Peer, processor, read_articles, serving
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
Embed = Callable[[list[str]], Vectors]
Start = Callable[[], AbstractContextManager[Embed]]

WORDS = (8, 160)  # in a passage, which keeps it within all-MiniLM's 256 tokens
MOST_CHARACTERS = 850
REQUEST = 50  # passages
CLIENTS = 2  # so that a server has work while it writes a reply
TRIAL = 50  # passages on which a peer's settings are tried


def cut_passages(questions: Path, count: int, seed: int) -> list[str]:
    words, choose = read_articles(questions).split(), random.Random(seed)
    starts = [choose.randrange(len(words) - WORDS[1]) for _ in range(count)]
    return [" ".join(words[at : at + choose.randint(*WORDS)])[:MOST_CHARACTERS] for at in starts]


@contextmanager
def server(*command: object) -> Iterator[Embed]:
    def request(passages: list[str]) -> list[Vectors]:
        body = {"model": "any", "input": passages, "encoding_format": "base64"}
        rows = post("/v1/embeddings", body)["data"]
        return [np.frombuffer(base64.b64decode(row["embedding"]), np.float32) for row in rows]

    def embed(passages: list[str]) -> Vectors:
        batches = [passages[at : at + REQUEST] for at in range(0, len(passages), REQUEST)]
        return np.concatenate(list(clients.map(request, batches)))

    with serving(*command) as post, ThreadPoolExecutor(CLIENTS) as clients:
        yield embed


def llama_settings(program: Path, given: argparse.Namespace) -> dict[str, Start]:
    common = [program, "-m", given.model, "-t", given.threads, "--embeddings", "--cache-ram", 0]
    choices = [
        f"-np {slots} -c {512 * slots} -b {rows} -ub {rows} -fa {flash}"
        for slots, rows in ((1, 512), (4, 512), (8, 1024))
        for flash in ("on", "off")
    ]
    return {f"`{flags}`": partial(server, *common, *flags.split()) for flags in choices}


def library_settings(onnx: Path | None, given: argparse.Namespace) -> dict[str, Start]:
    """sentence-transformers sorts passages by length, so its batches have little padding."""
    import onnxruntime
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(given.threads)
    if onnx:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = given.threads
        with tempfile.TemporaryDirectory() as folder:
            for file in given.folder.iterdir():
                (Path(folder) / file.name).symlink_to(file.resolve())
            (Path(folder) / "timed.onnx").symlink_to(onnx.resolve())
            settings = {"file_name": "timed.onnx", "session_options": options}
            model = SentenceTransformer(folder, backend="onnx", model_kwargs=settings)
    else:
        model = SentenceTransformer(str(given.folder), device="cpu")

    @contextmanager
    def start(size: int) -> Iterator[Embed]:
        yield partial(model.encode, batch_size=size, normalize_embeddings=True)

    return {f"batches of {size}": partial(start, size) for size in (1, 4, 16)}


def timed(embed: Embed, passages: list[str]) -> tuple[float, Vectors]:
    start = time.perf_counter()
    vectors = embed(passages)
    return time.perf_counter() - start, vectors


def fastest(settings: dict[str, Start], passages: list[str]) -> str:
    def trial(name: str) -> float:
        with settings[name]() as embed:
            embed(passages[:8])
            return timed(embed, passages)[0]

    return min(settings, key=trial) if len(settings) > 1 else next(iter(settings))


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--llama", type=Path, help="llama.cpp's build folder")
    parser.add_argument("--folder", type=Path, help="the same model, for sentence-transformers")
    parser.add_argument("--onnx", type=Path, nargs="+", default=[], help="and its ONNX files")
    parser.add_argument("--torch", action="store_true", help="also time the folder on PyTorch")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--passages", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if (given.onnx or given.torch) and not given.folder:
        parser.error("--onnx and --torch need --folder")
    return given


def main() -> None:
    given = read_arguments()
    own = partial(server, FORERUN, "serve", "-m", given.model, "-t", given.threads)
    engines: dict[str, dict[str, Start]] = {"**forerun**": {"its defaults": own}}
    if given.llama:
        program = Peer("llama.cpp", given.llama, given.threads, False).program("llama-server")
        if not program:
            raise SystemExit(f"{given.llama} has no llama-server")
        engines["llama-server"] = llama_settings(program, given)
    for file in given.onnx:
        engines[f"sentence-transformers, `{file.name}`"] = library_settings(file, given)
    if given.torch:
        engines["sentence-transformers, PyTorch"] = library_settings(None, given)

    trial = cut_passages(given.questions, TRIAL, seed=1)
    passages = cut_passages(given.questions, given.passages, seed=0)
    chosen = {name: fastest(settings, trial) for name, settings in engines.items()}
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    vectors = {}
    with ExitStack() as running:
        embeds = {name: running.enter_context(engines[name][chosen[name]]()) for name in engines}
        for _ in range(given.rounds):
            for name, embed in embeds.items():
                embed(trial[:8])
                took, vectors[name] = timed(embed, passages)
                seconds[name].append(took)

    print(f"{processor()}, {given.threads} threads, {given.model.name}, {len(passages)} passages\n")
    print("| Engine | Settings | Passages a second | forerun's lead | Least cosine to forerun |")
    print("|---|---|--:|--:|--:|")
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, took in medians.items():
        cosine = np.sum(vectors[name] * vectors["**forerun**"], axis=1).min()
        rate, lead = len(passages) / took, took / medians["**forerun**"]
        print(f"| {name} | {chosen[name]} | {rate:.0f} | {lead:.2f}x | {cosine:.4f} |")


if __name__ == "__main__":
    main()
