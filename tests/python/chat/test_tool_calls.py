"""Reading and constraining calls and reasoning. Published templates need ../shared/data."""

import json
import random

import jsonschema
import model_support
import pytest
from chat_support import MALFORMED, reference
from tokenizers import Tokenizer
from tool_support import (
    ASK,
    FORMATS,
    OPEN,
    PLAIN,
    THINKS,
    calling,
    calls_of,
    function,
    job,
    prepare,
    read,
    result,
    run_jobs,
    written,
)

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
POINT = {"type": "object", "properties": {"x": INTEGER, "tag": STRING}, "required": ["x"]}
EDIT = function(
    "edit",
    {
        "text": STRING,
        "digits": STRING,
        "count": INTEGER,
        "dry": {"type": "boolean"},
        "at": POINT,
        "tags": {"type": "array", "items": STRING},
    },
    ["text"],
)
TOOLS = [EDIT, function("edit_all")]
ARGUMENTS = {
    "text": '  if a < b: "é😀" \\n {[,\n\tx\n',
    "digits": "42",
    "count": -3,
    "dry": True,
    "at": {"x": 1, "tag": "}"},
    "tags": ["a", ""],
}
CALLS = [("edit", ARGUMENTS), ("edit_all", {})]
SINGLE = "gpt-oss", "llama-3"

# Each template's format, and what follows the model's own text in its turn.
PUBLISHED = {
    "command-r7b-tool-use": ("command-r7b", "<|END_OF_TURN_TOKEN|>"),
    "deepseek-r1-distill-qwen": ("deepseek-r1", "<｜end▁of▁sentence｜>"),
    "deepseek-v3.1": ("deepseek-v3.1", "<｜end▁of▁sentence｜>"),
    "deepseek-v4": ("deepseek-v4", "<｜end▁of▁sentence｜>"),
    "gemma-4": ("gemma-4", "<|tool_response>"),
    "glm-4.5": ("glm-4.5", "<|observation|>"),
    "glm-4.7-flash": ("glm-4.5", "<|observation|>"),
    "gpt-oss": ("gpt-oss", "<|call|>"),
    "granite-4.0": ("hermes", "<|end_of_text|>"),
    "hermes-3-tool-use": ("hermes", "<|im_end|>"),
    "kimi-k2": ("kimi-k2", "<|im_end|>"),
    "llama-3.1": ("llama-3", "<|eot_id|>"),
    "llama-3.2": ("llama-3", "<|eot_id|>"),
    "minimax-m2": ("minimax-m2", "[e~["),
    "ministral-3-reasoning": ("ministral", "</s>"),
    "mistral-nemo": ("mistral-nemo", "</s>"),
    "qwen2.5": ("hermes", "<|im_end|>"),
    "qwen3-coder": ("qwen3-coder", "<|im_end|>"),
    "qwen3-instruct-2507": ("hermes", "<|im_end|>"),
    "qwen3.5": ("qwen3-coder", "<|im_end|>"),
    "qwen3.6": ("qwen3-coder", "<|im_end|>"),
    "qwen3": ("hermes", "<|im_end|>"),
}


def calls_for(format):
    return CALLS[:1] if format in SINGLE else CALLS


@pytest.mark.parametrize("name", PUBLISHED)
def test_what_jinja2_renders_is_allowed_and_read_back(build, shared_data, name):
    template = (shared_data / "chat-templates" / f"{name}.jinja").read_text(encoding="utf-8")
    format, end = PUBLISHED[name]
    thinks = name not in ("deepseek-r1-distill-qwen", "deepseek-v3.1")  # these print none
    request = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": thinks}}
    turn = calling(*calls_for(format), reasoning_content="Let me see.", thinking="Let me see.")
    prompt = reference(template, {"messages": [ASK], **request})
    whole = reference(template, {"messages": [ASK, turn, result("done")], **request})
    prompt, whole = (text[text.rindex("Go.") :] for text in (prompt, whole))
    if name == "deepseek-r1-distill-qwen":
        prompt = prompt.removesuffix("<think>\n</think>")
    assert whole.startswith(prompt)
    answer = whole[len(prompt) :].split(end)[0]

    task = prepare(build, template, [answer], **request)
    [message] = task["answers"]
    assert task["format"] == format
    assert message["allowed"] and message["drawable"], answer
    assert calls_of(message) == calls_for(format)
    assert message["content"] == ""
    assert message["reasoning"] == ("Let me see." if "Let me see." in answer else "")


@pytest.mark.parametrize("format", FORMATS)
def test_calls_are_held_to_their_tools(build, format):
    good = written(build, format, *calls_for(format))
    wrong = [
        ("edit", {"count": 1}),
        ("edit", {"text": "", "count": 1.5}),
        ("edit", {"text": "", "at": {"tag": ""}}),
        ("edit", {"text": "", "other": 1}),
        ("edit_all", {"text": ""}),
    ]
    if format != "llama-3":  # which has no marker to tell a call from other JSON
        wrong.append(("delete", {}))
    bad = [written(build, format, call) for call in wrong]
    after_text, plain, *refused = read(build, format, "So:\n\n" + good, " Hi \n", *bad, tools=TOOLS)
    assert after_text["allowed"] and plain["allowed"]
    assert (after_text["content"], calls_of(after_text)) == ("So:", calls_for(format))
    assert len({call["id"] for call in after_text["calls"]}) == len(calls_for(format))
    assert (plain["content"], plain["calls"]) == (" Hi \n", [])
    assert [message["allowed"] for message in refused] == [False] * len(bad)


@pytest.mark.parametrize("format", FORMATS)
def test_arguments_stream_and_a_cut_off_call_stays_open(build, format):
    whole = written(build, format, ("edit", {"text": "a long story"}))
    [message] = read(build, format, whole[: whole.index("story")], tools=TOOLS)
    assert message["streamed"]["calls"][0]["arguments"].endswith('"a long ')
    assert message["calls"] == message["streamed"]["calls"]
    assert not message["allowed"]


@pytest.mark.parametrize("format", FORMATS)
def test_damaged_answers_are_read_alike_wherever_they_are_cut(build, format):
    rng = random.Random(format)
    whole = "<think>a</think>b" + written(build, format, ("edit", {"text": "é", "at": {"x": 1}}))
    answers = []
    for _ in range(30):
        start, other = rng.randrange(len(whole)), rng.randrange(len(whole))
        piece = rng.choice(["", whole[other : other + 12], "\0", '"', "}", "\n", "😀"])
        answers.append(whole[:start] + piece + whole[start + rng.randrange(6) :])
    answers += [whole[:size] for size in range(0, len(whole), 5)]
    for message in read(build, format, *answers, tools=TOOLS):
        for name, given in calls_of(message) if message["allowed"] else []:
            assert name == "edit"
            jsonschema.validate(given, EDIT["function"]["parameters"])

    unknown = written(build, format, ("delete", {"text": "precious"}))
    [message] = read(build, format, unknown, tools=TOOLS)
    assert (message["calls"], "precious" in message["content"]) == ([], True)


def hermes(name="edit_all", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def tagged(**values):
    inside = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items())
    return f"<tool_call>\n<function=f>\n{inside}</function>\n</tool_call>"


def test_text_after_a_call_is_kept(build):
    broken = '<tool_call>{"name": "edit_all", "arguments": {} oops'
    found = read(build, "hermes", hermes() + "\nDone.", broken, tools=TOOLS)
    assert [(m["content"], len(m["calls"])) for m in found] == [("Done.", 1), ("oops", 1)]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, "  x\n", "  x\n"),
        (STRING, "\n\n", "\n\n"),
        (STRING, "", ""),
        (STRING, '{"x": 1}', '{"x": 1}'),
        ({"anyOf": [POINT, {"type": "object", "required": ["y"]}]}, '{"x": 1}', {"x": 1}),
        (
            {"$ref": "#/$defs/point"},
            '{"x": 1, "tag": "</parameter>"}',
            {"x": 1, "tag": "</parameter>"},
        ),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"anyOf": [STRING, INTEGER]}, "7", 7),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "boolean"}, "False", False),
        ({}, "[1]", [1]),
        ({}, "a word", "a word"),
    ],
)
def test_the_schema_decides_what_a_tagged_value_is(build, schema, text, value):
    tools = [function("f", {"v": schema}, **{"$defs": {"point": POINT}})]
    [message] = read(build, "qwen3-coder", tagged(v=text), tools=tools)
    assert message["allowed"]
    assert calls_of(message) == [("f", {"v": value})]


@pytest.mark.parametrize("format", ["hermes", "qwen3-coder", "gemma-4"])
@pytest.mark.parametrize(("needed", "optional"), [(2, 2), (3, 20), (9, 3)])
def test_optional_arguments_may_come_before_required_ones(build, format, needed, optional):
    required, others = [f"r{i}" for i in range(needed)], [f"o{i}" for i in range(optional)]
    tools = [function("f", dict.fromkeys(required + others, INTEGER), required)]
    orders = [others[::-1] + required, required + others, others + required[1:]]
    if needed <= 7:
        orders.insert(0, required[::-1])
    answers = [written(build, format, ("f", dict.fromkeys(order, 1))) for order in orders]
    found = read(build, format, *answers, tools=tools)
    assert [message["allowed"] for message in found] == [True] * (len(orders) - 1) + [False]


@pytest.mark.parametrize("format", ["hermes", "qwen3-coder", "gemma-4"])
def test_only_an_argument_that_cannot_be_enforced_is_loosened(build, format):
    properties = {
        "set": {"type": "array", "items": STRING, "uniqueItems": True},
        "twice": {"type": "string", "pattern": r"(a)\1"},
        "far": {"$ref": "other.json"},
        "mode": {"enum": ["a"]},
        "again": {"$ref": "#/properties/mode"},
        "at": {"$ref": "#/definitions/point"},
    }
    draft = {"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"point": POINT}}
    fits = {"set": ["x"], "twice": "aa", "far": 1, "again": "a", "at": {"x": 1}}
    given = [fits, {"set": 1}, {"mode": "b"}, {"again": "b"}, {"at": {}}]
    answers = [written(build, format, ("f", arguments)) for arguments in given]
    found = read(build, format, *answers, tools=[function("f", properties, **draft)])
    assert [message["allowed"] for message in found] == [True, False, False, False, False]


@pytest.mark.parametrize("format", ["hermes", "qwen3-coder"])
def test_a_tool_with_too_many_arguments_can_still_be_called(build, format):
    tools = [function("f", {f"k{i}": INTEGER for i in range(3000)}, ["k0"])]
    answers = [written(build, format, ("f", {"k2999": 1, "k0": value})) for value in (1, "a")]
    found = read(build, format, *answers, tools=tools)
    assert [message["allowed"] for message in found] == [True, False]


def test_a_schema_that_relates_its_keys_is_enforced_whole(build):
    either = [{"required": ["a"]}, {"required": ["b"]}]
    tools = [function("f", {"a": INTEGER, "b": INTEGER}, oneOf=either)]
    found = read(build, "hermes", hermes("f", a=1), hermes("f", a=1, b=1), tools=tools)
    assert [message["allowed"] for message in found] == [True, False]


def test_tool_choice_and_parallel_calls(build):
    answers = "Hi", hermes(), hermes("edit", text=""), hermes() + "\n" + hermes()
    named = {"type": "function", "function": {"name": "edit_all"}}
    for request, allowed in [
        ({}, [1, 1, 1, 1]),
        ({"parallel_tool_calls": False}, [1, 1, 1, 0]),
        ({"tool_choice": "required"}, [0, 1, 1, 1]),
        ({"tool_choice": named}, [0, 1, 0, 0]),
    ]:
        found = read(build, "hermes", *answers, tools=TOOLS, **request)
        assert [message["allowed"] for message in found] == allowed, request
    task = prepare(build, PLAIN, [hermes()], {"format": "hermes"}, tools=TOOLS, tool_choice="none")
    assert not task["constrained"] and "edit" not in task["text"]
    assert task["answers"][0]["content"] == hermes()


def test_a_trigger_inside_reasoning_does_nothing(build):
    thought = "I could write <tool_call> oops, or " + hermes()
    for template, start in (THINKS, "\n<think>"), (OPEN, ""):
        answers = [f"{start}{thought}\n</think>\n\n{rest}" for rest in (hermes(), "<tool_call>!")]
        good, bad = read(build, "hermes", *answers, template=template, tools=TOOLS)
        assert (good["allowed"], bad["allowed"]) == (True, False)
        assert (good["reasoning"], good["content"], len(good["calls"])) == (thought, "", 1)


def test_a_schema_applies_only_after_reasoning(build):
    answers = '<think>Not JSON.</think>\n\n{"x": 1}', '{"x": 1}', "<think>a</think>b", "<think>a"
    wanted = {"response_format": {"type": "json_schema", "json_schema": {"schema": POINT}}}
    for template, allowed in [
        (THINKS, [1, 1, 0, 0]),
        (OPEN, [1, 0, 0, 0]),
        (OPEN + "</think>\n\n", [0, 1, 0, 0]),
        (PLAIN, [0, 1, 0, 0]),
    ]:
        found = read(build, "hermes", *answers, template=template, **wanted)
        assert [message["allowed"] for message in found] == allowed, template
    message = read(build, "hermes", answers[0], template=THINKS, **wanted)[0]
    assert (message["reasoning"], message["content"]) == ("Not JSON.", '{"x": 1}')


def test_a_schema_beside_tools_allows_either(build):
    quoting = json.dumps({"x": 1, "inner": {"name": "edit_all", "parameters": {}}})
    call = '{"name": "edit_all", "parameters": {}}'
    found = read(build, "llama-3", quoting, call, "Hi", tools=TOOLS, json_schema=POINT)
    assert [(m["allowed"], len(m["calls"])) for m in found] == [(1, 0), (1, 1), (0, 0)]


def test_reasoning_may_stay_in_the_content(build):
    text = "<think>\n" + hermes() + "\n</think>\n\nHi"
    [message] = read(build, "hermes", text, tools=TOOLS, reasoning_format="none")
    assert (message["content"], message["reasoning"], message["calls"]) == (text, "", [])


@pytest.mark.parametrize(
    ("format", "answer", "call_count"),
    [
        ("gpt-oss", "{analysis}<|channel|>final<|message|>Hi", 0),
        (
            "gpt-oss",
            "{analysis}<|channel|>commentary<|message|>Hi<|end|><|start|>assistant<|channel|>"
            "commentary to=functions.edit_all <|constrain|>json<|message|>{}",
            1,
        ),
        (
            "command-r7b",
            "<|START_THINKING|>Hm<|END_THINKING|><|START_RESPONSE|>Hi<|END_RESPONSE|>",
            0,
        ),
        ("gemma-4", "<|channel>thought\nHm\n<channel|>Hi", 0),
        ("ministral", "[THINK]Hm[/THINK]Hi[TOOL_CALLS]edit_all[CALL_ID]a1b2c3d4e[ARGS]{}", 1),
        ("qwen3-coder", "<think>Hm</think>Hi\n<function=edit_all>\n</function>", 1),
    ],
)
def test_markers_of_other_families(build, format, answer, call_count):
    analysis = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant"
    [message] = read(build, format, answer.replace("{analysis}", analysis), tools=TOOLS)
    assert (message["allowed"], message["reasoning"], message["content"]) == (True, "Hm", "Hi")
    assert len(message["calls"]) == call_count


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"tools": [{"function": {}}]}, "tools[0] needs a name"),
        ({"tools": [function('a"b')]}, "tools[0] needs a name"),
        ({"tools": [EDIT, EDIT]}, "two tools are called 'edit'"),
        ({"tools": [{"name": "f", "parameters": 1}]}, "parameters of tools[0]"),
        ({"tool_choice": "required"}, "no tools"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice must be"),
        ({"tools": TOOLS, "tool_choice": {"name": "x"}}, "'x', which is not among"),
        ({"parallel_tool_calls": 1}, "parallel_tool_calls must be"),
        ({"response_format": {"type": "xml"}}, "response_format.type must be"),
        ({"response_format": {"type": "json_schema"}}, "schema is missing"),
        ({"json_schema": {}, "grammar": "root ::= 'a'"}, "either json_schema or grammar"),
        ({"json_schema": {"type": 1}}, 'json_schema: "type"'),
        ({"grammar": "root ::= ("}, "grammar: line 1, column"),
        ({"thinking_budget_tokens": "a"}, "thinking_budget_tokens must be"),
        ({"reasoning_format": "x"}, "reasoning_format must be"),
    ],
)
def test_a_malformed_request_names_the_field(build, request_, words):
    [task] = run_jobs(build, [job(**request_)])
    assert task["status"] == MALFORMED and words in task["text"], task


# ---- A random model, which writes whatever its grammar lets through ----

SHORT = {"type": "string", "maxLength": 5}
SMALL = {"type": "integer", "minimum": -9, "maximum": 99}
CLOSED = {"type": "object", "required": ["x"], "additionalProperties": False}
BOUNDED = [
    function(
        "move",
        {
            "to": {"$ref": "#/$defs/place"},
            "mode": {"enum": ["walk", "12"]},
            "note": {"anyOf": [SHORT, {"type": "null"}]},
            "code": {"type": "string", "pattern": "^[a-c]{2}$"},
            "stops": {"type": "array", "items": SMALL, "minItems": 1, "maxItems": 3},
            "fast": {"type": "boolean"},
        },
        ["to", "mode"],
        **{"$defs": {"place": CLOSED | {"properties": {"x": SMALL, "name": SHORT}}}},
    ),
    function("move_back", {"why": SHORT}, ["why"]),
]
SPECIALS = "<|channel|> <|message|> <|tool_call> <tool_call|> [TOOL_CALLS] [ARGS] <|tool_call|>"


ENDINGS = "</s>", "<｜tool▁calls▁end｜>"


@pytest.fixture(scope="module")
def babble(forerun, tmp_path_factory):
    folder = tmp_path_factory.mktemp("babbler")
    words = Tokenizer.from_str(model_support.tokenizer().to_str())
    words.add_special_tokens([*SPECIALS.split(), '<|"|>', *ENDINGS])
    words.add_tokens(["<think>", "</think>", "<tool_call>"])
    size = words.get_vocab_size()
    model = model_support.random_model(
        vocab_size=size, num_hidden_layers=1, max_position_embeddings=8192
    )
    model_support.save(model, folder, words=words)
    (folder / "tools.json").write_text(json.dumps(BOUNDED))

    def run(template, *flags, seed=1, raw=False, ends=True):
        """It ends as soon as the grammar lets it, or else as late, and reasons until stopped."""
        (folder / "t.jinja").write_text(template)
        flags = [folder / flag if flag == "tools.json" else flag for flag in flags]
        flags += ["-m", folder, "--chat-template-file", folder / "t.jinja", "-p", "Go.", "-t", 1]
        flags += ["--seed", seed, "--top-k", 0, "--min-p", 0, "--top-p", 1, "-n", 1000]
        biases = dict.fromkeys(ENDINGS, 100 if ends else -100) | {"</think>": -100}
        for token, bias in biases.items():
            flags += ["-l", f"{words.token_to_id(token)}{bias:+}"]
        if raw:
            return forerun("run", *flags)
        status, out, errors = forerun.call("run", *flags, "--json")
        assert status == ("the answer is incomplete" in errors), errors
        return json.loads(out)

    run.token = words.token_to_id
    return run


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_forced_through_the_grammar_makes_valid_calls(babble, format):
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in BOUNDED}
    template = PLAIN + "{{ tools[0].function.description if tools }}"
    for seed, (choice, ends) in enumerate(
        [("required", True), ("move", True), ("required", False)]
    ):
        flags = "--chat-format", format, "--tools", "tools.json", "--tool-choice", choice
        answer = babble(template, *flags, "--spec", "none", seed=seed, ends=ends)
        # The limit cuts the last call short.
        cut = answer["finish_reason"] == "length" and not ends
        whole = answer["tool_calls"][: -1 if cut else None]
        assert whole, answer["text"]
        assert cut or (answer["finish_reason"], answer["content"]) == ("tool_calls", "")
        for call in whole:
            given = json.loads(call["function"]["arguments"])
            jsonschema.validate(given, schemas[call["function"]["name"]])


def test_drafts_across_the_end_of_reasoning_change_nothing(babble):
    flags = "--tools", "tools.json", "--tool-choice", "required", "--reasoning-budget", 6
    plain = babble(OPEN, *flags, "--spec", "none")
    guessed = babble(OPEN, *flags, "--draft-min", 8)
    assert plain["tokens"].index(babble.token("</think>")) == 6
    assert plain["reasoning_content"] and plain["tool_calls"]
    assert guessed["timings"]["draft_n_accepted"] > 0
    for field in "tokens", "reasoning_content", "content", "tool_calls":
        assert guessed[field] == plain[field]


def test_run_shows_reasoning_apart_from_a_constrained_answer(babble):
    flags = "--reasoning-budget", 5, "--regex", "[0-9]{4}"
    answer, shown = babble(OPEN, *flags), babble(OPEN, *flags, raw=True)
    assert answer["content"].isdigit() and "</think>" in answer["text"]
    assert shown.stdout == answer["content"] + "\n"
    assert answer["reasoning_content"] + "\n\n" in shown.stderr
    together = babble(OPEN, *flags, "--reasoning-format", "none", raw=True)
    assert together.stdout == answer["text"] + "\n"
