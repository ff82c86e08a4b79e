"""Calls are drawn with the spacing that the template prints, and read with any."""

import json

import pytest
from tool_support import OPEN, PLAIN, calls_of, function, prepare, read, written

TOOLS = [function("f", {"a": {"type": "array"}, "s": {"type": "string"}})]
GIVEN = {"a": [1, {"k": []}], "s": "x,y:  z\n"}
USUAL = json.dumps(GIVEN)
RESPELT = [json.dumps(GIVEN, separators=(",", ":")), json.dumps(GIVEN, indent=2), f"{{ {USUAL[1:]}"]
JSON_FORMATS = ["hermes", "generic", "llama-3", "granite-3", "kimi-k2", "ministral", "deepseek-r1"]


def verdicts(messages, calls=(("f", GIVEN),)):
    assert all(m["allowed"] and calls_of(m) == list(calls) for m in messages)
    return [m["drawable"] for m in messages]


@pytest.mark.parametrize("format", JSON_FORMATS)
def test_only_the_usual_spacing_is_drawn(build, format):
    call = written(build, format, ("f", GIVEN))
    answers = [call.replace(USUAL, text) for text in [USUAL, f"{USUAL[:-1]}\n}}", *RESPELT]]
    assert verdicts(read(build, format, *answers, tools=TOOLS)) == [True, True, False, False, False]


def test_a_head_is_steered_once_its_marker_has_come(build):
    tight = f'{{"name":"f","arguments":{USUAL}}}'
    answers = [f"<{tag}>{tight}\n</{tag}>" for tag in ("tool_call", "tools")]
    assert verdicts(read(build, "hermes", *answers, tools=TOOLS)) == [False, True]
    assert verdicts(read(build, "llama-3", tight, tools=TOOLS)) == [True]
    assert verdicts(read(build, "llama-3", tight, tools=TOOLS, tool_choice="required")) == [False]


def test_the_way_into_a_call_and_to_the_next_is_free(build):
    call = written(build, "hermes", ("f", GIVEN))
    answers = [f"So:{gap}{call}{gap}{call}{gap}" for gap in ("", " ", "\n\n")]
    assert all(verdicts(read(build, "hermes", *answers, tools=TOOLS), [("f", GIVEN)] * 2))


def test_calls_in_unclosed_reasoning_are_read_in_any_spacing(build):
    call = written(build, "hermes", ("f", GIVEN)).replace(USUAL, RESPELT[0])
    found = read(build, "hermes", f"Hm. {call}", f"Hm. {call}</think>", template=OPEN, tools=TOOLS)
    assert verdicts(found) == [False, True]


def test_a_template_with_a_spacing_of_its_own_is_left_alone(build):
    calls = (
        "{% for c in m.tool_calls or [] %}<tool_call>"
        "{{ c.function | tojson(separators=(',', ':')) }}</tool_call>{% endfor %}"
    )
    template = PLAIN.replace("[end]", calls + "[end]")
    call = written(build, "hermes", ("f", GIVEN))
    answers = [call.replace(USUAL, text) for text in RESPELT]
    assert all(verdicts(prepare(build, template, answers, tools=TOOLS)["answers"]))


@pytest.mark.parametrize("name", ["qwen2.5", "qwen3", "granite-4.0", "llama-3.1", "smollm3"])
def test_published_templates_steer(build, shared_data, name):
    template = (shared_data / "chat-templates" / f"{name}.jinja").read_text(encoding="utf-8")
    call = written(build, prepare(build, template, tools=TOOLS)["format"], ("f", GIVEN))
    answers = [call, call.replace(USUAL, RESPELT[0])]
    assert verdicts(prepare(build, template, answers, tools=TOOLS)["answers"]) == [True, False]
