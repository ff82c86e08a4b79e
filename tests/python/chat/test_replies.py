"""Replies as models really write them. Published templates need ../shared/data."""

import json
import os
import random
import re

import pytest
from tool_support import (
    ANALYSIS,
    ASK,
    FORMATS,
    MARKERS,
    NEXT,
    OPEN,
    PLAIN,
    THINKS,
    calls_of,
    function,
    job,
    prepare,
    read,
    run_jobs,
    written,
)

READ = function("read", {"path": {"type": "string"}}, ["path"])
CALL = ("read", {"path": "a.txt"})


def markers(format):
    return MARKERS.get(format, ("<think>", "</think>"))


def thinker(format, *, opened=False):
    """A template that knows the format's markers."""
    open, close = markers(format)
    return PLAIN + f"{{# {open} {close} #}}" + (open if opened else "")


def parts(message):
    return message["reasoning"], message["content"], calls_of(message)


SETTINGS = [
    (opened, fields)
    for fields in ({}, {"tool_choice": "required"}, {"json_schema": {"type": "integer"}})
    for opened in (False, True)
]


@pytest.mark.parametrize(
    ("format", "opened", "fields"),
    [("hermes", *setting) for setting in SETTINGS]
    + [(format, *SETTINGS[i % len(SETTINGS)]) for i, format in enumerate(FORMATS)],
)
def test_a_call_that_ends_unclosed_reasoning_is_a_call(build, format, opened, fields):
    open, close = markers(format)
    call, unfit = written(build, format, CALL), written(build, format, ("read", {"other": 1}))
    thoughts = ["Hm.", f"Say {call} or so.", f"Not {unfit}"]
    answers = [f"{thought}\n\n{call}" for thought in thoughts]
    answers += [f"{thought}{close}{call}" for thought in thoughts]
    answers += [f"Hm. {unfit}", f"Hm. {call[: call.index('a.txt')]}"]
    answers = [answer if opened else open + answer for answer in answers]
    template = thinker(format, opened=opened)
    *good, bad, cut = read(build, format, *answers, template=template, tools=[READ], **fields)
    for thought, message in zip(thoughts * 2, good, strict=True):
        assert (message["allowed"], parts(message)) == (True, (thought, "", [CALL]))
    assert (bad["allowed"], parts(bad)) == (False, (f"Hm. {unfit}", "", []))
    assert (cut["allowed"], cut["calls"]) == (False, [])


@pytest.mark.parametrize("format", FORMATS)
def test_the_grammar_and_the_reader_agree_on_random_answers(build, format):
    """FORERUN_SEEDS makes it wider."""
    open, close = markers(format)
    call, unfit = written(build, format, CALL), written(build, format, ("read", {"other": 1}))
    pieces = [open, close, close, call, call, unfit, call[: len(call) // 2], "Hm.", "7", "\n"]
    jobs, settings = [], []
    for seed in range(int(os.environ.get("FORERUN_SEEDS", 3))):
        rng = random.Random(f"{format} {seed}")
        opened, fields = rng.choice(SETTINGS)
        fields = fields | rng.choice([{}, {"thinking_budget_tokens": 9}])
        answers = ["".join(rng.choices(pieces, k=rng.randint(1, 4))) for _ in range(6)]
        template = thinker(format, opened=opened)
        jobs.append(job(template, answers, {"format": format}, tools=[READ], **fields))
        settings.append(fields)
    for fields, sent, task in zip(settings, jobs, run_jobs(build, jobs), strict=True):
        for answer, message in zip(sent["answers"], task["answers"], strict=True):
            content = message["content"]
            assert message["stoppable"].replace("\n", "") == content.replace("\n", ""), answer
            if not message["allowed"]:
                continue
            assert all(list(given) == ["path"] for _, given in calls_of(message)), answer
            assert message["calls"] or "tool_choice" not in fields, answer
            assert message["calls"] or "json_schema" not in fields or int(content), answer
            unquoted = re.sub(r'"[^"\n]*"?', "", content)  # half a call may leave a string open
            assert "json_schema" in fields or not (open in unquoted or close in unquoted), answer


def test_calls_in_unclosed_reasoning_and_the_other_settings(build):
    def one(answer, **fields):
        [message] = read(build, "hermes", answer, template=OPEN, tools=[READ], **fields)
        return message

    call = written(build, "hermes", CALL)
    assert calls_of(one(f"Hm.{call}\n{call}")) == [CALL, CALL]
    assert calls_of(one(f"Hm.{call}\n{call}", parallel_tool_calls=False)) == [CALL]
    cut = one(f"Hm.{call}\n{call[: call.index('.txt')]}")["calls"]
    assert [made["arguments"] for made in cut] == ['{"path": "a.txt"}', '{"path": "a']
    assert parts(one(f"Hm.\n{call}", reasoning_format="none")) == ("", "Hm.", [CALL])
    assert parts(one(f"Hm.{call}", tool_choice="none")) == (f"Hm.{call}", "", [])
    for thought, allowed in ("Hm.", True), ("Too long to begin.", False):
        assert one(thought + call, thinking_budget_tokens=2)["allowed"] == allowed
    quoting = ("read", {"path": "a </think> b"})
    assert parts(one("Hm." + written(build, "hermes", quoting))) == ("Hm.", "", [quoting])
    # The reasoning streams on once a call has turned out to be quoted.
    thought = f"Say {call}" + " and so on" * 20
    assert one(thought)["streamed"]["reasoning"] == thought


@pytest.mark.parametrize("format", ["generic", "qwen3-coder", "gemma-4", "gpt-oss"])
def test_a_call_that_only_the_closing_marker_follows_is_a_call(build, format):
    close, call = markers(format)[1], written(build, format, CALL)
    answers = [f"Hm. {call}\n{close}\n{rest}" for rest in ("", "Hi")]
    template = thinker(format, opened=True)
    found = read(build, format, *answers, template=template, tools=[READ])
    assert [parts(message) for message in found] == [("Hm.", "", [CALL]), (f"Hm. {call}", "Hi", [])]


def test_a_quotation_that_breaks_off_swallows_nothing(build):
    call = written(build, "qwen3-coder", CALL)
    thought = "Like " + call[: call.index("a.txt")] + "and so on."
    answers = [f"{thought}</think>{rest}" for rest in (call, "Hi")]
    found = read(build, "qwen3-coder", *answers, template=OPEN, tools=[READ])
    assert [parts(message) for message in found] == [(thought, "", [CALL]), (thought, "Hi", [])]


@pytest.mark.parametrize("format", ["hermes", *MARKERS])
@pytest.mark.parametrize("tools", [None, [READ]])
def test_no_marker_of_reasoning_reaches_the_content(build, format, tools):
    open, close = markers(format)
    fresh, opened = thinker(format), thinker(format, opened=True)
    for template, answer, reasoning, content in [
        (fresh, f"{open}A{close}\n{open}B{close}Hi", "A\n\nB", "Hi"),
        (fresh, f"{open}{close}Hi", "", "Hi"),
        (fresh, f"{open}A{close}{close}\n\nHi", "A", "Hi"),
        (fresh, f"{close}Hi", "", "Hi"),
        (fresh, f"One.\n{open}A{close}\nTwo.", "A", "One.\nTwo."),
        (fresh, f"One.{close} Two.", "", "One. Two."),
        (fresh, f"One.{open}A{close} Two.", "A", "One. Two."),
        (fresh, f"好。{open}A{close} Two.", "A", "好。 Two."),
        (fresh, f"One (so){close} Two.", "", "One (so) Two."),
        (opened, f"{open}A{close}Hi", "A", "Hi"),
        (opened, f"A{close}{open}B{close}Hi", "A\n\nB", "Hi"),
        (opened + close.removesuffix("<|start|>assistant"), f"{open}A{close}Hi", "A", "Hi"),
    ]:
        [message] = read(build, format, answer, template=template, tools=tools)
        found = message["reasoning"], message["content"].replace("\n\nHi", "Hi")
        assert (message["allowed"], *found) == (True, reasoning, content), answer


@pytest.mark.parametrize(
    "text",
    [
        "Use `<think>` and `</think>`.",
        'Split it:\n```python\ntext.split("x</think>")\n<think>\n```\nDone.',
        "It reasons between <think> and </think>, and then answers.",
        'The tag "</think>" ends it.',
        "clean = re.sub(r'<think>.*?</think>', '', text)\nprint(clean)",
        "re.sub(r'^.*?</think>', '', text)",
        "The </think> tag ends it.",
        "Models write <think>some thoughts</think> first.",
        "It starts with <think>\nand goes on.",
        "Like so:\n<think>\nHm.\n</think>\nDone.",
        "See.\n~~~\nx\n<think>\n~~~\nDone.",
        "See.\n\n    <think>\n    Hm.\n\nDone.",
        '{"text": "Hi.<think>Hm.</think> So."}',
        "模型使用<think>标签来思考。",
        "<code><think></code> opens it.",
    ],
)
def test_an_answer_may_speak_of_the_markers(build, text):
    [message] = read(build, "hermes", f"<think>A</think>{text}", template=THINKS)
    assert parts(message) == ("A", text, [])


@pytest.mark.parametrize("format", MARKERS)
def test_special_markers_are_text_in_code_that_is_closed(build, format):
    open, close = (marker.strip() for marker in markers(format))
    texts = [f"Use `{open}` and `{close}` here.", f"So\n```\n{open}A{close}\n```\nDone."]
    unclosed = [f"{start}{open}A{close}Hi" for start in ("A ` tick.\n", "A ` tick. ", "```\nx\n")]
    found = read(build, format, *texts, *unclosed, template=thinker(format))
    assert [parts(message) for message in found[:2]] == [("", text, []) for text in texts]
    assert [message["reasoning"] for message in found[2:]] == ["A"] * 3


@pytest.mark.parametrize(
    ("format", "marker"),
    [("hermes", "<tool_call>"), ("ministral", "[TOOL_CALLS]"), ("gemma-4", "<|tool_call>")],
)
def test_the_marker_of_a_call_binds_the_model_unless_it_is_quoted(build, format, marker):
    text, call = f"Calls begin with `{marker}` here.", written(build, format, CALL)
    answers = [text, text + call, f"`{call}", f"Say {marker}` so.", f"`{marker} so.", f"`{marker}"]
    found = read(build, format, *answers, tools=[READ])
    assert [message["allowed"] for message in found] == [True] * 3 + [False] * 3
    assert [parts(message) for message in found[:2]] == [("", text, []), ("", text, [CALL])]


def test_markers_are_text_in_json_and_to_a_model_that_has_none(build):
    text = '"a<think>b</think>c"'
    [plain] = read(build, "hermes", text)
    [held] = read(build, "hermes", text, template=THINKS, json_schema={"type": "string"})
    assert plain["content"] == held["content"] == text


def test_a_budget_allows_no_second_block(build):
    answer = "A</think><think>B</think>Hi"
    [message] = read(build, "hermes", answer, template=OPEN, thinking_budget_tokens=9)
    assert not message["allowed"]


@pytest.mark.parametrize(
    ("answer", "reasoning", "content"),
    [
        (
            f"<|channel|>commentary<|message|>So.{NEXT}<|channel|>final<|message|>Hi",
            "",
            "So.\n\nHi",
        ),
        (f"<|channel|>commentary<|message|>So.{NEXT}{ANALYSIS}A{NEXT}", "A", "So."),
        ("<|channel|>analysis to=python code<|message|>1 + 1", "1 + 1", ""),
        ("<|channel|>final <|constrain|>JSON<|message|>{}", "", "{}"),
        ("<|channel|>commentary to=assistant<|message|>Hi", "", "Hi"),
        (f"{ANALYSIS}A{NEXT}<|channel|>final", "A", ""),
        (f"{ANALYSIS}A<|end|><|start|>", "A", ""),
    ],
)
def test_the_channels_of_gpt_oss(build, answer, reasoning, content):
    for tools in None, [READ]:
        assert parts(read(build, "gpt-oss", answer, tools=tools)[0]) == (reasoning, content, [])


@pytest.mark.parametrize("format", sorted(set(FORMATS) - {"llama-3"}))
def test_a_call_that_is_cut_off_before_its_arguments_is_no_content(build, format):
    call = written(build, format, CALL)
    [message] = read(build, format, "So:\n" + call[: call.index("read") + 2], tools=[READ])
    assert parts(message) == ("", "So:", [])


@pytest.mark.parametrize("format", FORMATS)
def test_a_required_call_is_no_content_wherever_it_is_cut(build, format):
    call = written(build, format, CALL)
    cuts = [call[:end] for end in range(1, call.index("read") + 4, 3)]
    cuts += ['<function_call>\n{"na'] * (format == "hermes")
    found = read(build, format, *cuts, tools=[READ], tool_choice="required")
    assert [message["content"] for message in found] == [""] * len(cuts)


DSML = (
    '<｜DSML｜{0}>\n<｜DSML｜invoke name="read">\n<｜DSML｜parameter name="path" string="true">'
    "a.txt</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜{0}>"
)


@pytest.mark.parametrize(
    ("format", "answer"),
    [
        ("llama-3", '{"name": "read", "arguments": @}'),
        ("llama-3", '<|python_tag|>{"type": "function", "name": "read", "arguments": @}'),
        ("hermes", '<tool_call>{"name": "read", "parameters": @}</tool_call>'),
        ("hermes", '<tool_call>\n{"arguments": @, "name": "read"}\n</tool_call>'),
        ("hermes", '<tools>\n{"name": "read", "arguments": @}\n</tools>'),
        ("hermes", '<function_call>{"name": "read", "arguments": @}</function_call>'),
        ("generic", '[{"name": "read", "parameters": @}]'),
        ("granite-3", '<|tool_call|>[{"arguments": @, "name": "read"}]'),
        ("mistral-nemo", '[TOOL_CALLS][{"arguments": @, "name": "read", "id": "a1b2c3d4e"}]'),
        ("mistral-nemo", '[TOOL_CALLS][{"id": "a1b2c3d4e", "name": "read", "arguments": @}]'),
        ("command-r7b", '<|START_ACTION|>[{"tool_name": "read", "arguments": @}]<|END_ACTION|>'),
        ("kimi-k2", "<|tool_call_begin|>read:0<|tool_call_argument_begin|>@<|tool_call_end|>"),
        (
            "deepseek-r1",
            "<｜tool calls begin｜>function<｜tool▁sep｜>read\n```json\n@\n```"
            "<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        ),
        ("deepseek-v4", DSML.format("function_calls")),
        ("deepseek-v3.2", DSML.format("function_calls")),
        ("gpt-oss", " to=functions.read<|channel|>analysis <|constrain|>json<|message|>@"),
        ("gpt-oss", "<|channel|>analysis to=functions.read code<|message|>@"),
        ("gpt-oss", "<|channel|>commentary to=read <|constrain|>json<|message|>@"),
    ],
)
def test_other_spellings_of_a_call(build, format, answer):
    unfit = answer.replace("@", "{}").replace('"path"', '"other"')
    good, bad = read(build, format, answer.replace("@", json.dumps(CALL[1])), unfit, tools=[READ])
    assert (good["allowed"], parts(good), bad["allowed"]) == (True, ("", "", [CALL]), False)


def test_deepseek_v3_2_is_told_from_v4(build):
    assert prepare(build, PLAIN + "{# <｜DSML｜function_calls> #}")["format"] == "deepseek-v3.2"


@pytest.mark.parametrize(
    ("name", "answer", "tools", "expected"),
    [
        (
            "qwen3.5",
            "I need the file.\n\n<tool_call>\n<function=read>\n<parameter=path>\na.txt\n"
            "</parameter>\n</function>\n</tool_call>",
            [READ],
            ("I need the file.", "", [CALL]),
        ),
        (
            "gpt-oss",
            f"{ANALYSIS}Plan.{NEXT}{ANALYSIS}Private note.{NEXT}<|channel|>final<|message|>Hi.",
            None,
            ("Plan.\n\nPrivate note.", "Hi.", []),
        ),
        ("gemma-4", "<|channel>thought\n<channel|>Hello.", None, ("", "Hello.", [])),
        ("llama-3.1", '{"name": "read", "arguments": {"path": "a.txt"}}', [READ], ("", "", [CALL])),
    ],
)
def test_under_published_templates(build, shared_data, name, answer, tools, expected):
    template = (shared_data / "chat-templates" / f"{name}.jinja").read_text(encoding="utf-8")
    [message] = prepare(build, template, [answer], tools=tools)["answers"]
    assert (message["allowed"], parts(message)) == (True, expected)


@pytest.mark.parametrize(
    ("label", "fields", "content"),
    [
        ("AI:", {}, "  Hi"),
        ("AI:\n", {}, "   Hi"),
        ("AI:", {"regex": " +Hi"}, "   Hi"),
        ("AI:", {"messages": [ASK, {"role": "assistant", "content": "if a:"}]}, "   Hi"),
    ],
)
def test_the_space_after_a_label_is_the_templates(build, label, fields, content):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}{{ label }}"
    task = prepare(build, template.replace("label", repr(label)), ["   Hi"], **fields)
    assert task["answers"][0]["content"] == content
