"""Times a long prompt's first token cold and after a restart, and what saving costs a stream.

    bench_restart.py MODEL.gguf windowed recurrent

A name in place of a file is one of random_gguf.py's shapes, which needs the gguf package.
docs/guide/prefix-cache.md gives the method.
"""

import argparse
import os
import random
import shlex
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agent_session import Server
from bench import FORERUN, processor

ANSWER = 16  # tokens that are compared
WORDS = range(300, 30_000)  # ordinary tokens of any vocabulary


def tokens(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(WORDS, k=count)


def complete(server: Server, prompt: list[int], count: int, **fields: object) -> Any:
    request = {"prompt": prompt, "n_predict": count, "seed": 1, "ignore_eos": True}
    return server.ask("/completion", request | fields)


@dataclass
class Start:
    seconds: float  # from the request to its first token
    read: int
    bits: object


def first_token(command: list[object], prompt: list[int]) -> Start:
    with Server(*command) as server:
        start = time.perf_counter()
        first = complete(server, prompt, 1, n_probs=5)
        seconds = time.perf_counter() - start
        answers = [first, complete(server, prompt, ANSWER, n_probs=5)]
    bits = [answer["completion_probabilities"] for answer in answers]
    return Start(seconds, first["timings"]["prompt_n"], bits)


def drop_from_memory(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def restart_row(name: str, command: list[object], folder: Path, count: int) -> str:
    command = [*command, "--prefix-cache", folder]
    prompt = tokens(0, count)
    cold = first_token(command, prompt)
    size = sum(path.stat().st_size for path in folder.iterdir())
    restarts = [first_token(command, prompt)]
    drop_from_memory(folder)
    restarts.append(first_token(command, prompt))
    if any(again.bits != cold.bits for again in restarts):
        sys.exit(f"{name}: a restored prefix changed the answer")
    times = [f"{r.seconds:.2f} s | **{cold.seconds / r.seconds:.0f}**" for r in restarts]
    read = max(again.read for again in restarts)
    return f"| {name} | {cold.seconds:.1f} s | {' | '.join(times)} | {read} | {size / 1e6:,.0f} |"


def saving_row(name: str, command: list[object], folder: Path, given: argparse.Namespace) -> str:
    """Two servers take turns at new prompts. A ratio is taken within a round."""
    plain = [*command, "--spec", "none"]  # whose speed does not depend on the text
    rounds = []
    with Server(*plain) as off, Server(*plain, "--prefix-cache", folder) as on:
        for index in range(given.rounds + 1):  # the first warms up, and hashes the weights
            prompt = tokens(1 + index, given.stream_prompt)
            timings = {}
            for server in (off, on) if index % 2 else (on, off):
                timings[server] = complete(server, prompt, given.stream_answer)["timings"]
                while on.metric("forerun:prefix_cache_unwritten_bytes"):
                    time.sleep(0.05)
            rounds.append((timings[off], timings[on]))
    cells = []
    for rate in ("prompt_per_second", "predicted_per_second"):
        ratios = [saving[rate] / usual[rate] for usual, saving in rounds[1:]]
        cells.append(f"{statistics.median(usual[rate] for usual, _ in rounds[1:]):.1f}")
        cells.append(f"**{statistics.median(ratios):.3f}** ({min(ratios):.2f}-{max(ratios):.2f})")
    return f"| {name} | {' | '.join(cells)} |"


def find_model(name: str, scratch: Path) -> Path:
    if Path(name).exists():
        return Path(name)
    import random_gguf

    if name not in random_gguf.SHAPES:
        sys.exit(f"{name} is neither a model nor one of {', '.join(random_gguf.SHAPES)}")
    random_gguf.write(random_gguf.SHAPES[name], scratch / "random.gguf")
    return scratch / "random.gguf"


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--only", choices=["restart", "saving"])
    parser.add_argument("--tokens", type=int, default=12_000, help="of the long prompt")
    parser.add_argument("--stream-prompt", type=int, default=512)
    parser.add_argument("--stream-answer", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--flags", default="", help="more for the server")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk that is to be timed")
    return parser.parse_args()


def main() -> None:
    given = read_arguments()
    restarts = [
        f"| First token of {given.tokens:,} | Cold | Restarted, files in memory | × "
        "| Files on disk | × | Tokens read | MB stored |",
        "|---|" + "--:|" * 7,
    ]
    savings = [
        "| Tokens/s | Prompt | × when saving | Answer | × when saving |",
        "|---|" + "--:|" * 4,
    ]
    context = max(given.tokens + ANSWER, given.stream_prompt + given.stream_answer) + 256
    for name in given.models:
        with tempfile.TemporaryDirectory(dir=given.scratch) as made:
            scratch, label = Path(made), Path(name).name
            command: list[object] = [FORERUN, "serve", "-m", find_model(name, scratch)]
            command += ["-t", given.threads, "-c", context, *shlex.split(given.flags)]
            if given.only != "saving":
                restarts.append(restart_row(label, command, scratch / "restart", given.tokens))
                print(restarts[-1], file=sys.stderr)
            if given.only != "restart":
                savings.append(saving_row(label, command, scratch / "saving", given))
                print(savings[-1], file=sys.stderr)
    print(f"{processor()}, {given.threads} threads.")
    for table in (restarts, savings):
        if len(table) > 2:
            print("", *table, sep="\n")


if __name__ == "__main__":
    main()
