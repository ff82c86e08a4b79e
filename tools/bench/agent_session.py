"""A coding agent's session: its script, its requests in each API, and a server to send them to."""

import itertools
import json
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomllib

Json = dict[str, Any]
PATIENCE_S = 300


@dataclass(frozen=True)
class Step:
    name: str
    user: str = ""  # either the user speaks,
    result: str = ""  # or the last call has this result
    system: str = ""  # of a side request, which is a conversation of its own
    restart: bool = False  # of the server, before this step
    reasoning: str = ""  # the answer, from here on
    content: str = ""
    call: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Session:
    system: str
    tools: list[Json]
    steps: list[Step]
    thinks: bool

    def with_files(self, count: int) -> "Session":
        """Lengthens the system prompt with a list of invented files."""
        folders = ["shops", "exports", "templates", "fixtures", "reports", "locales", "archive"]
        kinds = ["orders.csv", "invoices.json", "refunds.csv", "summary.md", "rates.toml"]
        names = zip(range(count), itertools.cycle(folders), itertools.cycle(kinds), strict=False)
        listing = "".join(f"data/{folder}/{1001 + 7 * i}-{kind}\n" for i, folder, kind in names)
        return replace(self, system=f"{self.system}\n# Data files\n\n{listing}") if count else self


def read_session(thinks: bool) -> Session:
    script = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    for step in script["steps"]:
        if step.pop("numbered", False):
            lines = enumerate(step["result"].splitlines(), 1)
            step["result"] = "\n".join(f"{number}\t{line}" for number, line in lines)
        if not thinks:
            step.pop("reasoning", None)
    return Session(script["system"], script["tools"], [Step(**s) for s in script["steps"]], thinks)


# ---- Clients. Each sends an answer back as the agents that use its API do. ----


class Chat:
    """Like opencode, it parses a call's arguments and writes them again without spaces."""

    name = "Chat Completions"
    route = "/v1/chat/completions"

    def request(self, system: str, tools: list[Json], history: list[Json]) -> Json:
        functions = [{"type": "function", "function": tool} for tool in tools]
        return {"messages": [{"role": "system", "content": system}, *history], "tools": functions}

    def result(self, answer: list[Json], text: str) -> Json:
        return {"role": "tool", "tool_call_id": answer[-1]["tool_calls"][0]["id"], "content": text}

    def answer(self, reply: Json) -> list[Json]:
        message = reply["choices"][0]["message"]
        for call in message.get("tool_calls", []):
            arguments = json.loads(call["function"]["arguments"])
            call["function"]["arguments"] = json.dumps(arguments, separators=(",", ":"))
        return [message]

    def cached(self, usage: Json) -> int:
        return int(usage["prompt_tokens_details"]["cached_tokens"])


class Forgetful(Chat):
    name = "Chat Completions, without past reasoning"

    def answer(self, reply: Json) -> list[Json]:
        [message] = super().answer(reply)
        message.pop("reasoning_content", None)
        return [message | {"content": (message["content"] or "").strip()}]


class Messages(Chat):
    """Like Claude Code, it begins the system prompt with a line that changes in every request."""

    name = "Messages"
    route = "/v1/messages"

    def request(self, system: str, tools: list[Json], history: list[Json]) -> Json:
        billing = f"x-anthropic-billing-header: cc_version=2; cch={len(history):05x};"
        return {
            "system": [{"type": "text", "text": text} for text in (billing, system)],
            "messages": history,
            "tools": [
                {
                    "name": t["name"],
                    "description": t["description"],
                    "input_schema": t["parameters"],
                }
                for t in tools
            ],
        }

    def result(self, answer: list[Json], text: str) -> Json:
        call = answer[-1]["content"][-1]
        block = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        return {"role": "user", "content": [block]}

    def answer(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": reply["content"]}]

    def cached(self, usage: Json) -> int:
        return int(usage["cache_read_input_tokens"])


class Responses(Chat):
    """Like Codex, it sends the output's items back as they came."""

    name = "Responses"
    route = "/v1/responses"

    def request(self, system: str, tools: list[Json], history: list[Json]) -> Json:
        functions = [{"type": "function", **tool} for tool in tools]
        return {"instructions": system, "input": history, "tools": functions, "store": False}

    def result(self, answer: list[Json], text: str) -> Json:
        return {"type": "function_call_output", "call_id": answer[-1]["call_id"], "output": text}

    def answer(self, reply: Json) -> list[Json]:
        return list(reply["output"])

    def cached(self, usage: Json) -> int:
        return int(usage["input_tokens_details"]["cached_tokens"])


CLIENTS = {
    "chat": Chat(),
    "messages": Messages(),
    "responses": Responses(),
    "forgetful": Forgetful(),
}


class Conversation:
    def __init__(self, session: Session, client: Chat) -> None:
        self.session, self.client = session, client
        self.history: list[Json] = []

    def added_by(self, step: Step) -> Json:
        if step.user:
            return {"role": "user", "content": step.user}
        return self.client.result(self.history, step.result)

    def request(self, step: Step) -> Json:
        session, added = self.session, self.added_by(step)
        if step.system:
            body = self.client.request(step.system, [], [added])
        else:
            body = self.client.request(session.system, session.tools, [*self.history, added])
        return body | {"chat_template_kwargs": {"enable_thinking": session.thinks}}

    def go_on(self, step: Step, answer: list[Json]) -> None:
        if not step.system:
            self.history += [self.added_by(step), *answer]


# ---- Answers, as each family of models writes them ----


def hermes(step: Step, thinks: bool, around: str = "\n{}\n") -> str:
    thought = f"<think>\n{step.reasoning}\n</think>\n\n" if thinks else ""
    call = f"<tool_call>{around.format(json.dumps(step.call))}</tool_call>" if step.call else ""
    return thought + "\n".join(filter(None, [step.content, call]))


def qwen35(step: Step, thinks: bool) -> str:
    thought = f"{step.reasoning}\n</think>\n\n" if thinks else ""  # which its prompt has opened
    if not step.call:
        return thought + step.content
    pairs = step.call["arguments"].items()
    values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in pairs)
    call = f"<tool_call>\n<function={step.call['name']}>\n{values}</function>\n</tool_call>"
    return thought + "\n\n".join(filter(None, [step.content, call]))


def gemma4(step: Step, thinks: bool) -> str:
    thought = f"<|channel>thought\n{step.reasoning}\n<channel|>" if thinks else ""
    if not step.call:
        return thought + step.content
    values = ",".join(
        f'{key}:<|"|>{value}<|"|>' if isinstance(value, str) else f"{key}:{value}"
        for key, value in sorted(step.call["arguments"].items())
    )
    return f"{thought}{step.content}<|tool_call>call:{step.call['name']}{{{values}}}<tool_call|>"


def gpt_oss(step: Step, thinks: bool) -> str:
    messages = [f"analysis<|message|>{step.reasoning}"] * thinks
    if step.content:
        messages.append(f"{'commentary' if step.call else 'final'}<|message|>{step.content}")
    if step.call:
        arguments = json.dumps(step.call["arguments"], separators=(",", ":"))
        header = f"commentary to=functions.{step.call['name']} <|constrain|>json"
        messages.append(f"{header}<|message|>{arguments}")
    return "<|end|><|start|>assistant".join(f"<|channel|>{message}" for message in messages)


def written(template: str, step: Step, thinks: bool) -> str:
    for sign, write in ("<|channel|>", gpt_oss), ("<|tool_call>", gemma4), ("<function=", qwen35):
        if sign in template:
            return write(step, thinks)
    return hermes(step, thinks) if "<tool_call>" in template else hermes(step, thinks, "[{}]")


# ---- A server that can be restarted ----


class Server:
    def __init__(self, *command: object) -> None:
        self.command = command
        self.direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __enter__(self) -> "Server":
        with socket.socket() as spare:
            spare.bind(("127.0.0.1", 0))
            self.port = spare.getsockname()[1]
        words = [str(word) for word in (*self.command, "--host", "127.0.0.1", "--port", self.port)]
        self.process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.direct.open(f"http://127.0.0.1:{self.port}/health").close()
                return self
            except OSError:
                time.sleep(0.01)
        self.process.kill()
        sys.exit(f"this did not start: {' '.join(words)}")

    def __exit__(self, *failure: object) -> None:
        self.process.terminate()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()

    def restart(self) -> None:
        self.__exit__()
        self.__enter__()

    def lines(self, route: str, body: Json | None = None) -> Iterator[bytes]:
        data = None if body is None else json.dumps(body).encode()
        try:
            with self.direct.open(f"http://127.0.0.1:{self.port}{route}", data) as reply:
                yield from reply
        except urllib.error.HTTPError as refusal:
            sys.exit(f"{self.command[0]} refused {route}: {refusal.read().decode()}")

    def ask(self, route: str, body: Json | None = None) -> Any:
        return json.loads(b"".join(self.lines(route, body)))

    def render(self, client: Chat, body: Json) -> list[int]:
        return list(self.ask(f"{client.route}/render", body)["token_ids"])

    def tokenize(self, text: str) -> list[int]:
        return list(self.ask("/tokenize", {"content": text, "parse_special": True})["tokens"])

    def metric(self, name: str) -> int:
        rows = (line.decode().split() for line in self.lines("/metrics"))
        return int(dict(row[:2] for row in rows)[name])
