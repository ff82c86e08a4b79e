"""Prepares chat tasks and reads answers, through a driver that also cuts each at every byte."""

import atexit
import functools
import json
import subprocess

from chat_support import NOW, OK, TOKENS

FORMATS = [
    *("gpt-oss", "gemma-4", "command-r7b", "deepseek-v4", "deepseek-r1", "deepseek-v3.1"),
    *("kimi-k2", "minimax-m2", "glm-4.5", "qwen3-coder", "ministral", "mistral-nemo"),
    *("deepseek-v3.2", "granite-3", "hermes", "llama-3", "generic"),
    *("nemotron", "lfm2", "llama-4", "llama-4-pythonic"),
]
ASK = {"role": "user", "content": "Go."}
PLAIN = "{% for m in messages %}[{{ m.role }}]{{ m.content }}[end]{% endfor %}[assistant]"
THINKS = PLAIN + "{# <think> </think> #}"
OPEN = PLAIN + "<think>\n"
ANALYSIS, NEXT = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"
MARKERS = {
    "gpt-oss": (ANALYSIS, NEXT),
    "gemma-4": ("<|channel>thought\n", "<channel|>"),
    "command-r7b": ("<|START_THINKING|>", "<|END_THINKING|>"),
    "ministral": ("[THINK]", "[/THINK]"),
}


def function(name, properties=None, required=(), **more):
    parameters = {"type": "object", "properties": properties or {}, "required": list(required)}
    described = {"name": name, "description": f"Does {name}.", "parameters": parameters | more}
    return {"type": "function", "function": described}


def calling(*calls, content="", **fields):
    listed = [
        {"id": f"abcdefgh{i}", "type": "function", "function": {"name": name, "arguments": given}}
        for i, (name, given) in enumerate(calls)
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed, **fields}


def result(text, number=0):
    return {"role": "tool", "tool_call_id": f"abcdefgh{number}", "content": text}


def job(template=PLAIN, answers=(), options=None, **request):
    request = json.dumps({"messages": [ASK], **request})
    case = {"template": template, "request": request, "answers": list(answers), "now": NOW}
    return case | TOKENS | (options or {})


@functools.cache
def driver(build):
    """One process serves all the tests, since starting it takes longer than most jobs."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([build / "tests" / "reply_driver"], **pipes)
    atexit.register(process.communicate)
    return process


def run_jobs(build, jobs):
    process = driver(build)
    process.stdin.write(json.dumps(jobs).encode() + b"\n")
    process.stdin.flush()
    lines = [process.stdout.readline() for _ in jobs]
    if not all(line.endswith(b"\n") for line in lines):
        driver.cache_clear()
        raise AssertionError(process.stderr.read().decode(errors="replace"))
    return [json.loads(line) for line in lines]


def prepare(build, *arguments, **request):
    [task] = run_jobs(build, [job(*arguments, **request)])
    assert task["status"] == OK, task["text"]
    return task


def read(build, format, *answers, template=PLAIN, **request):
    return prepare(build, template, answers, {"format": format}, **request)["answers"]


def calls_of(message):
    return [(call["name"], json.loads(call["arguments"])) for call in message["calls"]]


def written(build, format, *calls):
    """The calls as forerun writes them into a conversation."""
    turns = [ASK, calling(*calls), ASK]
    prompt = prepare(build, PLAIN, (), {"format": format}, messages=turns)["text"]
    return prompt.split("[assistant]")[1].removesuffix("[end][user]Go.[end]")
