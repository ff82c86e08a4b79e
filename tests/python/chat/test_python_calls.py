"""Calls written as Python, and which format each family's published template gets."""

import ast
import random
import re
from importlib.resources import files

import pytest
from chat_support import reference
from tool_support import ASK, calling, calls_of, function, prepare, read, result, written

ANY = [function("f", {"v": {}}), function("f.g")]
LETTERS = "a '\"\\/\n\t\0\x7f\xa0é😀=,)]}:"


def wrapped(calls):
    return f"<|tool_call_start|>[{calls}]<|tool_call_end|>"


def random_value(rng, depth=2):
    def text():
        return "".join(rng.choices(LETTERS, k=rng.randrange(5))).replace("'", "'\"", 1)

    inner = [random_value(rng, depth - 1) for _ in range(rng.randrange(4) if depth else 0)]
    scalars = [None, True, False, rng.randint(-99, 99), rng.uniform(-1, 1) ** 25, text(), text()]
    return rng.choice([rng.choice(scalars), inner, {text(): item for item in inner}])


def test_what_python_prints_is_allowed_and_read_back(build):
    rng = random.Random(0)
    values = [random_value(rng) for _ in range(60)]
    answers = [wrapped(f"f(v={value!r}), f.g()") for value in values]
    for value, message in zip(values, read(build, "lfm2", *answers, tools=ANY), strict=True):
        assert message["allowed"], repr(value)
        assert calls_of(message) == [("f", {"v": value}), ("f.g", {})]


def test_python_reads_what_goes_into_a_conversation(build):
    rng = random.Random(1)
    value = [random_value(rng) for _ in range(40)]
    text = written(build, "lfm2", ("f", {"v": value}))
    inside = text.removeprefix("<|tool_call_start|>").removesuffix("<|tool_call_end|>")
    [call] = ast.parse(inside, mode="eval").body.elts
    assert ast.literal_eval(call.keywords[0].value) == value


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "array"}, "['it's']", ...),
        ({"type": "string", "maxLength": 9}, "'it's'", ...),
        ({"type": "string"}, "'f('a', 1)'", ...),
        ({"type": "string"}, r"'f(\'a\', 1)'", "f('a', 1)"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "'it's'", "it's"),
        ({"type": "string"}, "'a\n\tb'", "a\n\tb"),
        ({"type": "string", "maxLength": 2}, r"'\'\x41'", "'A"),
        ({"type": "string", "maxLength": 2}, "'abc'", ...),
        ({"type": "string", "pattern": '^"[0-9]$'}, "'\"7'", '"7'),
        ({"enum": ["it's", "b"], "pattern": "'"}, r"'it\'s'", "it's"),
        ({"enum": ["a"]}, "'b'", ...),
        ({"type": "string", "format": "date"}, "'2026-02-30'", ...),
        ({"type": "boolean"}, "None", ...),
        ({"type": "object"}, " {\"a\": true, 'b': None}", {"a": True, "b": None}),
        ({"type": "object"}, "{'a': 1, \"a\": 2}", ...),
        ({"type": "array", "uniqueItems": True}, "['a', 'b']", ["a", "b"]),
        ({"items": {"type": "string"}, "uniqueItems": True}, "[\"a\", '\\x61']", ...),
        ({}, "name", ...),
    ],
)
def test_literals_are_held_to_their_schemas(build, schema, text, value):
    [message] = read(build, "lfm2", wrapped(f"f(v={text})"), tools=[function("f", {"v": schema})])
    assert message["allowed"] == (value is not ...)
    assert value is ... or calls_of(message) == [("f", {"v": value})]


UNESCAPED = [
    *("it's the dogs' day", "'", "x = ''", "git commit -m 'Fix it'", "echo 'hi' | wc", "ls '*.py'"),
    *("print('hi')", "f(g('a'))\nh('b');", "d['k'] = x['y']", "f(d['k']).x", "open('/tmp/x')"),
    *("f('a', 'b')", "d = {'a': 1}", "if a == 'b':\n  pass", "', '.join(s.split(','))"),
]


def test_strings_without_escapes_are_read_whole(build):
    tools = [function("f", {"v": {"type": "string"}, "w": {}})]
    answers = [wrapped(f"f(v='{text}', w='{text}'), f(v='{text}')") for text in UNESCAPED]
    for text, message in zip(UNESCAPED, read(build, "lfm2", *answers, tools=tools), strict=True):
        assert message["allowed"], text
        assert calls_of(message) == [("f", {"v": text, "w": text}), ("f", {"v": text})]


def test_what_quotes_are_allowed_is_read_as_written(build):
    """The grammar and the reader each decide where a string ends."""
    rng = random.Random(2)
    texts = ["".join(rng.choices("''',)] a<\n", k=rng.randrange(7))) for _ in range(200)]
    answers = [wrapped(f"f(v='{text}')") for text in texts]
    messages = zip(texts, read(build, "lfm2", *answers, tools=ANY), strict=True)
    found = {text: calls_of(message) for text, message in messages if message["allowed"]}
    assert found == {text: [("f", {"v": text})] for text in found}
    assert 0 < len(found) < len(set(texts))


def test_python_code_in_an_answer_is_no_call(build):
    [message] = read(build, "lfm2", "Use [f(x) for x in y].", tools=ANY)
    assert message["allowed"] and message["content"] == "Use [f(x) for x in y]."


@pytest.mark.parametrize(
    ("format", "answer"),
    [
        ("llama-4-pythonic", "[f(v=1), f(v=2)]"),
        ("llama-4", '{"name": "f", "parameters": {"v": 1}}; {"name": "f", "parameters": {"v": 2}}'),
        (
            "llama-4",
            '<|python_start|><|python_end|>{"name": "f", "parameters": {"v": 1}}'
            '{"type": "function", "name": "f", "parameters": {"v": 2}}',
        ),
    ],
)
def test_llama_4s_spellings(build, format, answer):
    [message] = read(build, format, answer, tools=ANY)
    assert message["allowed"] and calls_of(message) == [("f", {"v": 1}), ("f", {"v": 2})]


def test_llama_4s_own_rendering_is_read_back(build):
    """transformers holds the template, in a module whose import would load PyTorch."""
    source = (files("transformers") / "models/llama4/processing_llama4.py").read_text()
    template = ast.literal_eval(re.search("^chat_template = (.*)", source, re.M)[1])
    calls = [("f", {"v": 'a "b"\n'}), ("f.g", {})]
    request = {"messages": [ASK, calling(*calls), result("done")], "tools": ANY}
    whole = reference(template, request)
    answer = whole.split("assistant<|header_end|>\n\n")[1].split("<|eot|>")[0]
    task = prepare(build, template, [answer], **request)
    assert (task["format"], task["text"]) == ("llama-4", whole)
    assert task["answers"][0]["allowed"] and calls_of(task["answers"][0]) == calls


def test_lfm25s_own_rendering_is_read_back(build, shared_data):
    template = (shared_data / "chat-templates" / "lfm2.5.jinja").read_text(encoding="utf-8")
    calls = [("f", {"v": value}) for value in ("it's", [{"a": None}], {"b": [True]}, 1.5)]
    whole = reference(template, {"messages": [ASK, calling(*calls)], "tools": ANY})
    answer = whole.split("assistant\n")[1].split("<|im_end|>")[0]
    [message] = prepare(build, template, [answer], tools=ANY)["answers"]
    assert message["allowed"] and calls_of(message) == calls


@pytest.mark.parametrize(
    ("name", "format"),
    [
        *((name, "lfm2") for name in ("LFM2-8B-A1B", "LFM2.5-8B-A1B", "LFM2.5-Instruct")),
        ("NVIDIA-Nemotron-Nano-v2", "nemotron"),
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "qwen3-coder"),
        ("ibm-granite-granite-4.0", "hermes"),
        ("ibm-granite-granite-4.1", "hermes"),
        ("MiniMax-M2", "minimax-m2"),
        ("Qwen3-Coder", "qwen3-coder"),
    ],
)
def test_a_published_template_shows_calls_and_reads_reasoning(
    build, llama_cpp_source, name, format
):
    template = (llama_cpp_source / "models/templates" / f"{name}.jinja").read_text(encoding="utf-8")
    call = written(build, format, ("f", {"v": "lemon"}))
    turns = [ASK, calling(("f", {"v": "melon"})), result("ripe")]
    task = prepare(build, template, (), messages=turns, tools=ANY)
    assert task["format"] == format and "melon" in task["text"] and "ripe" in task["text"]
    answer = ("" if task["text"].endswith("<think>\n") else "<think>") + "Hm.</think>\n" + call
    [message] = prepare(build, template, [answer], messages=turns, tools=ANY)["answers"]
    assert message["allowed"] and message["reasoning"] == "Hm."
    assert calls_of(message) == [("f", {"v": "lemon"})]
