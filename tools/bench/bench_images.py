"""Times the way from an image to the first token, beside llama-server on the same files.

    bench_images.py MODEL.gguf MMPROJ.gguf PICTURE... --llama llama.cpp/build

The servers take turns, and see each picture once. Each is then asked a second question about it.
forerun's first picture includes loading the tower. See docs/performance.md.
"""

import argparse
import base64
import mimetypes
import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import FORERUN, Peer, Post, processor, serving

QUESTION = "Describe this picture."
SECOND_QUESTION = "Which colours does it have?"
OWN = "**forerun**"


@dataclass
class Turn:
    seconds: float
    read: int  # the prompt's tokens that were not cached
    answer: dict[str, str]


def about(picture: Path) -> dict[str, Any]:
    data = base64.b64encode(picture.read_bytes()).decode()
    url = f"data:{mimetypes.guess_type(picture)[0]};base64,{data}"
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    return {"role": "user", "content": parts}


def first_token(post: Post, messages: list[dict[str, Any]]) -> Turn:
    start = time.perf_counter()
    reply = post("/v1/chat/completions", {"messages": messages, "max_tokens": 1, "temperature": 0})
    took = time.perf_counter() - start
    return Turn(took, reply["timings"]["prompt_n"], reply["choices"][0]["message"])


def converse(post: Post, picture: Path) -> tuple[Turn, Turn]:
    asked = about(picture)
    first = first_token(post, [asked])
    again = {"role": "user", "content": SECOND_QUESTION}
    return first, first_token(post, [asked, first.answer, again])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("mmproj", type=Path)
    parser.add_argument("pictures", type=Path, nargs="+")
    parser.add_argument("--llama", type=Path, help="llama.cpp's build folder")
    parser.add_argument("--flash", nargs="+", default=["on", "off"], help="the peer's -fa")
    parser.add_argument("--threads", type=int, default=2)
    given = parser.parse_args()

    files = ["-m", given.model, "--mmproj", given.mmproj, "-t", given.threads]
    commands = {OWN: [FORERUN, "serve", *files]}
    if given.llama:
        program = Peer("llama.cpp", given.llama, given.threads, False).program("llama-server")
        if not program:
            parser.error(f"{given.llama} has no llama-server")
        commands |= {f"llama-server `-fa {on}`": [program, *files, "-fa", on] for on in given.flash}

    turns: dict[str, list[tuple[Turn, Turn]]] = {name: [] for name in commands}
    with ExitStack() as running:
        posts = {name: running.enter_context(serving(*words)) for name, words in commands.items()}
        for post in posts.values():
            first_token(post, [{"role": "user", "content": "Hello"}])
        for picture in given.pictures:
            for name, post in posts.items():
                turns[name].append(converse(post, picture))

    print(f"{processor()}, {given.threads} threads, {given.model.name}, {given.mmproj.name}\n")
    print("| Engine | Seconds | Tokens read | forerun's lead | Second question, ms | Tokens read |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, pairs in turns.items():
        firsts, seconds = zip(*pairs, strict=True)
        leads = [a.seconds / b.seconds for a, (b, _) in zip(firsts, turns[OWN], strict=True)]
        cells = [
            f"{statistics.median(turn.seconds for turn in firsts):.2f}",
            f"{statistics.median(turn.read for turn in firsts):.0f}",
            f"{statistics.median(leads):.2f}x ({min(leads):.2f} to {max(leads):.2f})",
            f"{statistics.median(turn.seconds for turn in seconds) * 1e3:.0f}",
            f"{statistics.median(turn.read for turn in seconds):.0f}",
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
