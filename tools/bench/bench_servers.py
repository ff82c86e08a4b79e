"""Times forerun's server beside llama-server, as a client sees them.

    bench_servers.py MODEL.gguf QUESTIONS.jsonl --llama llama.cpp/build
    bench_servers.py MODEL.gguf QUESTIONS.jsonl --draft HEAD --head trees

QUESTIONS is Spec-Bench's file. The servers take turns, and each sees a prompt once. Answers are
greedy, with reasoning off, unless --request says otherwise. See docs/performance.md.
"""

import argparse
import json
import random
import shlex
import statistics
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench import FORERUN, Peer, Post, processor, read_articles, serving
from bench_answers import GROUPS, questions_by_group

CONTEXT_PER_USER = 4096  # holds Spec-Bench's longest prompt and its answer
LEAST_CHARACTERS = 3  # in a token of English, on average


@dataclass
class Answer:
    text: str
    tokens: int
    seconds: float  # from its first token to its last
    guessed: int = 0  # of its tokens
    wait: float = 0  # for its first token
    prompt_tokens: int = 0


def read_stream(asked: float, lines: Iterable[bytes]) -> Answer:
    events = [
        (time.perf_counter(), json.loads(line.removeprefix(b"data:")))
        for line in lines
        if line.startswith(b"data: {")
    ]
    if "usage" not in events[-1][1]:
        sys.exit(f"an answer ended early: {events[-1][1]}")
    pieces = [
        (arrival, text)
        for arrival, event in events
        for choice in event["choices"]
        if (text := choice["delta"].get("content") or choice["delta"].get("reasoning_content"))
    ]
    if not pieces:
        return Answer("", 1, 0)
    last = events[-1][1]
    return Answer(
        text="".join(text for _, text in pieces),
        tokens=last["usage"]["completion_tokens"],
        seconds=pieces[-1][0] - pieces[0][0],
        guessed=last.get("timings", {}).get("draft_n_accepted", 0),
        wait=pieces[0][0] - asked,
        prompt_tokens=last["usage"]["prompt_tokens"],
    )


def answer(post: Post, fields: dict[str, Any], prompt: str) -> Answer:
    request = {
        "chat_template_kwargs": {"enable_thinking": False},
        "temperature": 0,
        "seed": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
        **fields,
        "messages": [*fields.get("messages", []), {"role": "user", "content": prompt}],
    }
    read = partial(read_stream, time.perf_counter())
    streamed: Answer = post("/v1/chat/completions", request, read)
    return streamed


def decoding_rate(answers: list[Answer]) -> float:
    """The first token of each comes from reading its prompt, which is not timed."""
    return sum(a.tokens - 1 for a in answers) / (sum(a.seconds for a in answers) or float("nan"))


def tokens_per_pass(answers: list[Answer]) -> float:
    """Every pass gives one token besides the guesses that it accepts."""
    tokens = sum(a.tokens - 1 for a in answers)
    return tokens / (tokens - sum(a.guessed for a in answers) or float("nan"))


def rows(count: int) -> list[object]:
    return ["--draft-min", count - 1, "--draft-max", count - 1]


def with_and_without_head(part: str, plain: list[object], head: Path) -> dict[str, list[object]]:
    both = [*plain, "-md", head]
    alone = [*both, "--spec", "eagle"]
    servers = {"N-grams": plain, "The head": alone, "Both": both}
    if part == "trees":
        return {f"{name}, 16 rows": [*words, *rows(16)] for name, words in servers.items()}
    fixed = {f"The head, {count} rows": [*alone, *rows(count)] for count in (2, 4)}
    return {"`--spec none`": [*plain, "--spec", "none"], **servers, **fixed}


def commands(given: argparse.Namespace, llama_server: Path | None) -> dict[str, list[object]]:
    context = (CONTEXT_PER_USER + given.articles // LEAST_CHARACTERS) * given.users
    common = ["-m", given.model, "-t", given.threads, "-np", given.users, "-c", context]
    warm = [FORERUN, "serve", *common, "--no-read-ahead"]  # that would take another's turn
    warm += ["--cpu-tier", given.cpu_tier] * bool(given.cpu_tier)
    cold = [*warm, "--no-warm-cache"]
    servers: dict[str, list[object]] = {}
    if llama_server:
        servers["llama-server"] = [llama_server, *common]
        for flags in given.llama_with:
            servers[f"llama-server `{flags}`"] = [llama_server, *common, *shlex.split(flags)]
    if given.against:
        other = [given.against, "serve", *common, "--spec", "none"]
        servers["other forerun `--spec none`"] = other
    if given.head:
        plain = [*cold, "--isolate", "--no-auto-draft"]
        return servers | with_and_without_head(given.head, plain, given.draft)
    if given.rows:
        return servers | {f"forerun, {count} rows": [*cold, *rows(count)] for count in given.rows}
    for flags in given.forerun_with or ["--spec none", "--no-auto-draft"]:
        servers[f"forerun `{flags}`"] = [*cold, *shlex.split(flags)]
    servers["**forerun**"] = cold
    if given.warm:
        servers["forerun after `ngram warm`"] = warm
    if given.draft:
        servers["forerun with `-md`"] = [*cold, "-md", given.draft]
    return servers


def race(
    servers: dict[str, list[object]], given: argparse.Namespace
) -> tuple[dict[str, list[Answer]], dict[str, float]]:
    """Each server's answers, with the groups interleaved, and the time that it took in all."""
    questions = questions_by_group(given.questions, given.per_group, given.groups)
    prompts = [questions[group][i][0] for i in range(given.per_group) for group in given.groups]
    fields = {"max_tokens": given.max_tokens, **given.request}
    if given.articles:
        articles = read_articles(given.questions)[: given.articles]
        fields["messages"] = [{"role": "system", "content": articles}]
    answers: dict[str, list[Answer]] = {name: [] for name in servers}
    elapsed = dict.fromkeys(servers, 0.0)
    order = random.Random(0)  # so that none always runs in the wake of the same other
    with ExitStack() as stack, ThreadPoolExecutor(given.users) as clients:
        posts = {name: stack.enter_context(serving(*words)) for name, words in servers.items()}
        for name, post in posts.items():  # waits for the model to load, and reads the articles
            wait = answer(post, fields | {"max_tokens": 8}, "Hello").wait
            print(f"{name} first answered after {wait:.1f} s", file=sys.stderr)
        for first in range(0, len(prompts), given.users):
            print(f"prompt {first + 1} of {len(prompts)}", file=sys.stderr)
            for name in order.sample(list(posts), len(posts)):
                start = time.perf_counter()
                ask = partial(answer, posts[name], fields)
                answers[name] += clients.map(ask, prompts[first : first + given.users])
                elapsed[name] += time.perf_counter() - start
    if len({tuple(a.text for a in answers[n]) for n in servers if servers[n][0] == FORERUN}) > 1:
        sys.exit("speculation changed an answer")
    return answers, elapsed


def report(
    answers: dict[str, list[Answer]], elapsed: dict[str, float], given: argparse.Namespace
) -> None:
    alone, groups = given.users == 1, given.groups
    rates = {
        name: decoding_rate(each) if alone else sum(a.tokens for a in each) / elapsed[name]
        for name, each in answers.items()
    }
    base, asked = next(iter(answers.items()))
    length = statistics.mean(a.prompt_tokens for a in asked)
    print(f"{given.model.name}, {len(asked)} prompts of {length:,.0f} tokens on average.")
    print(f"{processor()}, {given.threads} threads, {given.users} at a time.\n")
    print(f"| Server | Tokens a second | × {base} | First token, s |\n|---|--:|--:|--:|")
    for name, rate in rates.items():
        wait = statistics.mean(a.wait for a in answers[name])
        print(f"| {name} | {rate:.1f} | {rate / rates[base]:.2f} | {wait:.2f} |")
    tables = [("Tokens a second", decoding_rate, ".1f"), ("Tokens a pass", tokens_per_pass, ".2f")]
    for title, measure, style in tables if alone else []:
        print(f"\n| {title} | All | {' | '.join(groups)} |\n|---|--:|{'--:|' * len(groups)}")
        for name, each in answers.items():
            parts = [each, *(each[i :: len(groups)] for i in range(len(groups)))]
            print(f"| {name} | {' | '.join(format(measure(part), style) for part in parts)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("questions", type=Path)
    add("--llama", type=Path, help="llama.cpp's build folder")
    flags: dict[str, Any] = {"action": "append", "default": [], "metavar": "FLAGS"}
    add("--llama-with", **flags, help="also llama-server with these, as --llama-with='-fa off'")
    add("--forerun-with", **flags, help="in place of --spec none and --no-auto-draft")
    add("--against", type=Path, help="also this other forerun program, without guesses")
    add("--rows", type=int, nargs="+", help="instead, forerun with trees of these sizes")
    add("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    add("--per-group", type=int, default=2, help="prompts from each group")
    add("--request", type=json.loads, default={}, help="more fields of each request, as JSON")
    add("--articles", type=int, default=0, help="characters of news in a system message")
    add("--users", type=int, default=1, help="with several, the rates include reading prompts")
    add("--warm", action="store_true", help="also with the cache that `ngram warm` has made")
    add("--draft", type=Path, help="also with this draft model or draft head")
    add("--head", choices=("trees", "speed"), help="instead, what the --draft head gains")
    add("--max-tokens", type=int, default=128)
    add("--threads", type=int, default=2)
    add("--cpu-tier", help="for forerun")
    given = parser.parse_args()
    if (given.head and not given.draft) or (given.llama_with and not given.llama):
        parser.error("--head needs --draft, and --llama-with needs --llama")
    llama_server = None
    if given.llama:
        llama_server = Peer("llama.cpp", given.llama, given.threads, False).program("llama-server")
        if not llama_server:
            parser.error(f"there is no llama-server in {given.llama}")
    report(*race(commands(given, llama_server), given), given)


if __name__ == "__main__":
    main()
