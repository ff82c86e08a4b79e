"""Replays ten steps of a coding agent, beside llama-server, and counts what forerun reads.

    bench_agent.py MODEL.gguf --llama llama.cpp/build
    bench_agent.py MODEL.gguf --only counts --reasoning --clients chat messages responses forgetful

The session is agent_session.toml. docs/reference/next-turn.md gives the method.
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from agent_session import (
    CLIENTS,
    Chat,
    Conversation,
    Json,
    Server,
    Session,
    Step,
    read_session,
    written,
)
from bench import FORERUN, Peer, processor

ROOM = 6000  # tokens that the session adds to its first prompt, with some to spare


def common_prefix(a: list[int], b: list[int]) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((i for i, (x, y) in pairs if x != y), min(len(a), len(b)))


def lengthened(session: Session, server: Server, tokens: int) -> Session:
    """The session, with a first prompt of about this many tokens unless it is longer already."""

    def length(files: int) -> int:
        chat = Conversation(session.with_files(files), Chat())
        return len(server.render(chat.client, chat.request(session.steps[0])))

    sample = 100
    return session.with_files(max(0, (tokens - length(0)) * sample // (length(sample) - length(0))))


# ---- Times. Both engines get the same tokens, and write as many. ----


@dataclass
class Work:
    step: Step
    prompt: list[int]
    answer_tokens: int


@dataclass
class Timing:
    wait: float  # for the first token, a restart included
    seconds: float
    read: int
    wrote: int


def scripted_message(step: Step, number: int) -> Json:
    message: Json = {"role": "assistant", "content": step.content}
    if step.reasoning:
        message["reasoning_content"] = step.reasoning
    if step.call:
        function = step.call | {"arguments": json.dumps(step.call["arguments"])}
        message["tool_calls"] = [
            {"id": f"call{number:05}", "type": "function", "function": function}
        ]
    return message


def plan_work(session: Session, server: Server) -> list[Work]:
    chat, template = Conversation(session, Chat()), server.ask("/props")["chat_template"]
    plan = []
    for number, step in enumerate(session.steps):
        answer = server.tokenize(written(template, step, session.thinks))
        plan.append(Work(step, server.render(chat.client, chat.request(step)), len(answer) + 1))
        chat.go_on(step, [scripted_message(step, number)])
    return plan


def time_step(server: Server, work: Work, exactly: bool) -> Timing:
    start = time.perf_counter()
    if work.step.restart:
        server.restart()
    body = {"prompt": work.prompt, "n_predict": work.answer_tokens, "ignore_eos": exactly}
    events = [
        (time.perf_counter(), json.loads(line.removeprefix(b"data:")))
        for line in server.lines("/completion", body | {"temperature": 0, "stream": True})
        if line.startswith(b"data: {")
    ]
    end, last = events[-1]
    if "timings" not in last or (exactly and last["tokens_predicted"] != work.answer_tokens):
        sys.exit(f"an answer ended early: {last}")
    print(f"{work.step.name}: {end - start:.1f} s", file=sys.stderr)
    read = last["timings"]["prompt_n"]
    return Timing(events[0][0] - start, end - start, read, last["tokens_predicted"])


def race(plan: list[Work], ours: Server, peer: Server | None) -> dict[str, list[Timing]]:
    """forerun may end an answer early, since text past its end is repetitive and easy to guess."""
    with ours:
        times = {"forerun": [time_step(ours, work, exactly=False) for work in plan]}
    if peer:
        pairs = zip(plan, times["forerun"], strict=True)
        equal = [replace(work, answer_tokens=timing.wrote) for work, timing in pairs]
        with peer:
            times["llama-server"] = [time_step(peer, work, exactly=True) for work in equal]
    return times


def report_times(plan: list[Work], times: dict[str, list[Timing]]) -> None:
    heads = "".join(f" Read by {name} | First token, s | All, s |" for name in times)
    print(f"| Step | Prompt | In no earlier prompt | Answer |{heads}")
    print(f"|---|{'--:|' * (3 + 3 * len(times))}")
    rows = []
    for i, work in enumerate(plan):
        known = max((common_prefix(work.prompt, w.prompt) for w in plan[:i]), default=0)
        row: list[float] = [len(work.prompt), len(work.prompt) - known, times["forerun"][i].wrote]
        rows.append(row + [x for t in times.values() for x in (t[i].read, t[i].wait, t[i].seconds)])
    rows.append([sum(column) for column in zip(*rows, strict=True)])
    for name, row in zip([*(work.step.name for work in plan), "**All**"], rows, strict=True):
        cells = (f"{x:,}" if isinstance(x, int) else f"{x:.2f}" for x in row)
        print(f"| {name} | {' | '.join(cells)} |")
    ours, *peers = (sum(timing.seconds for timing in each) for each in times.values())
    for seconds in peers:
        print(f"\nforerun takes {ours / seconds:.2f} of llama-server's time.")


# ---- Counts. The model is made to write the scripted answers, and a client sends them back. ----


@dataclass
class Count:
    new: int  # tokens that the step adds to what the model has read or written
    rewritten: int  # old ones, from where the prompt parts from that
    read: int  # while the request waited
    ahead: int  # while the server was idle, before the request

    @property
    def excess(self) -> float:
        return (self.read + self.ahead - self.new - self.rewritten) / self.new


def dictation(tokens: list[int]) -> Json:
    """Fields that force these tokens. Only a lazy grammar holds the reasoning too."""
    return {
        "grammar": f"root ::= {' '.join(f'<[{token}]>' for token in tokens)}",
        "grammar_lazy": True,
        "grammar_triggers": [{"type": 0, "token": tokens[0]}],
        "logit_bias": {str(tokens[0]): 100},
        "temperature": 0,
    }


def count_reading(session: Session, server: Server, client: Chat) -> list[Count]:
    chat, template = Conversation(session, client), server.ask("/props")["chat_template"]
    texts: list[list[int]] = []  # that the model has read or written
    counts, counted = [], 0
    for step in session.steps:
        while server.metric("forerun:read_ahead_turns"):  # as while a tool runs, or a user types
            time.sleep(0.02)
        ahead = server.metric("forerun:read_ahead_tokens_total") - counted
        counted = 0 if step.restart else counted + ahead
        if step.restart:
            server.restart()
        body = chat.request(step)
        prompt = server.render(client, body)
        answer = server.tokenize(written(template, step, session.thinks))
        reply = server.ask(client.route, body | dictation(answer))

        known = old = max((common_prefix(prompt, text) for text in texts), default=0)
        if chat.history and not step.system and prompt[:known] not in texts:
            other = replace(step, user="?") if step.user else replace(step, result="?")
            old = max(known, common_prefix(prompt, server.render(client, chat.request(other))))
        read = len(prompt) - client.cached(reply["usage"])
        counts.append(Count(len(prompt) - old, old - known, read, ahead))
        texts.append(prompt + answer)
        message = client.answer(reply)
        if step.call and f'"name": "{step.call["name"]}"' not in json.dumps(message):
            sys.exit("the replay cannot write calls in this model's format; use --only times")
        chat.go_on(step, message)
    return counts


def added_up(counts: list[Count]) -> Count:
    return Count(*map(sum, zip(*map(astuple, counts), strict=True)))


def report_counts(totals: dict[str, Count]) -> None:
    print("| Client | New | Rewritten | Read by requests | Read ahead | Excess |")
    print(f"|---|{'--:|' * 5}")
    for name, total in totals.items():
        print(f"| {name} | {' | '.join(f'{x:,}' for x in astuple(total))} | {total.excess:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("--llama", type=Path, help="llama.cpp's build folder")
    add("--first-prompt", type=int, default=4000, help="lengthen the system prompt to these tokens")
    add("--reasoning", action="store_true", help="the answers begin with reasoning")
    add("--only", choices=("times", "counts"))
    add("--clients", nargs="+", choices=CLIENTS, default=["chat"], help="for the counts")
    add("--forerun-with", type=shlex.split, default=[], metavar="FLAGS", help="more of its flags")
    add("--threads", type=int, default=2)
    given = parser.parse_args()
    common = ["-m", given.model, "-t", given.threads, "-c", given.first_prompt + ROOM]
    peer = None
    if given.llama:
        program = Peer("llama.cpp", given.llama, given.threads, False).program("llama-server")
        if not program:
            parser.error(f"there is no llama-server in {given.llama}")
        peer = Server(program, *common)

    with tempfile.TemporaryDirectory() as folder:

        def forerun(cache: str) -> Server:
            flags = ["--no-warm-cache", "--prefix-cache", Path(folder) / cache, *given.forerun_with]
            return Server(FORERUN, "serve", *common, *flags)

        with forerun("none") as server:
            session = lengthened(read_session(given.reasoning), server, given.first_prompt)
            plan = plan_work(session, server)
        print(f"{given.model.name}, {processor()}, {given.threads} threads.\n")
        if given.only != "counts":
            report_times(plan, race(plan, forerun("times"), peer))
            print(flush=True)
        if given.only != "times":
            totals = {}
            for name in given.clients:
                with forerun(name) as server:
                    counts = count_reading(session, server, CLIENTS[name])
                totals[CLIENTS[name].name] = added_up(counts)
            report_counts(totals)


if __name__ == "__main__":
    main()
