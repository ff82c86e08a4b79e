"""What coding agents send: every kind of tool and content is obeyed, refused or reported."""

import base64
import json

import anthropic
import openai
import pytest
from agent_support import (
    CHAT,
    MESSAGES,
    PNG,
    PNG_URL,
    RESPONSES,
    assistant,
    call_text,
    dictate,
    rendered,
    user,
)
from client_support import connect
from server_support import CITIES, CITY, HI, TOOLS, WEATHER, says, serving, wait_for

NOTHING = {"type": "object", "properties": {}, "additionalProperties": False}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
PDF = {"type": "document", "source": IMAGE["source"] | {"media_type": "application/pdf"}}
INPUT_IMAGE = {"type": "input_image", "image_url": PNG_URL}
IMAGE_URL = {"type": "image_url", "image_url": {"url": PNG_URL}}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": CITY}
PATCH = {"type": "custom", "name": "patch", "description": "Edit a file"}
LARK = {"syntax": "lark", "definition": 'start: "PATCH " /[xyz]{3}/'}
AWKWARD = 'a "line"\n\\u0041 é😀\0\t'


@pytest.fixture(scope="module")
def server(build, scripted_model):
    with serving(build, scripted_model, "-c", 4096, "--reasoning-budget", 0) as running:
        yield running


@pytest.fixture(scope="module")
def gpt(server):
    return connect(openai, server.url)


def function(name, **more):
    return {"type": "function", "name": name, "parameters": NOTHING, **more}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"All of {name}", "tools": tools}


def claude_tool(name, **more):
    return {"name": name, "description": f"Does {name}", "input_schema": NOTHING, **more}


def text(words):
    return {"type": "text", "text": words}


def after_tool(path, *content, **more):
    """A conversation that ends with a tool's result."""
    if path == MESSAGES:
        call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": content, **more}
        return {"messages": [*HI, assistant([call]), user([result])]}
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "c", "output": content}
        return {"input": [*HI, call, result]}
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "c", "content": content}
    return {"messages": [*HI, {"role": "assistant", "tool_calls": [call]}, result]}


def conversation(path, *messages):
    return {"input" if path == RESPONSES else "messages": messages}


def called(server, path, body):
    """The name of the first tool that the model calls when it must."""
    must = {"type": "any"} if path == MESSAGES else "required"
    reply = server.post(path, {"tool_choice": must, "max_tokens": 400} | body)
    first = next(i for i in reply.get("content") or reply["output"] if "name" in i)
    return first["name"]


# ---- What a model cannot see ----

MEDIA = [
    (MESSAGES, IMAGE),
    (MESSAGES, PDF),
    (RESPONSES, INPUT_IMAGE),
    (RESPONSES, {"type": "input_file", "file_data": f"data:application/pdf;base64,{PNG}"}),
    (CHAT, IMAGE_URL),
    (CHAT, {"type": "input_audio", "input_audio": {"data": PNG, "format": "wav"}}),
]


@pytest.mark.parametrize(("path", "media"), MEDIA)
def test_media_end_no_conversation(server, path, media):
    tools = {MESSAGES: [claude_tool("look")], RESPONSES: [function("look")], CHAT: TOOLS}[path]
    newest = conversation(path, user([text("Before"), media]))
    for body in (
        after_tool(path, text("Before"), media),
        conversation(path, user([text("Before"), media]), assistant("No"), *HI),
        newest | {"tools": tools},
    ):
        (warning,) = server.post(path, body | {"max_tokens": 1})["warnings"]
        assert f"'{media['type']}' is left out" in warning
        prompt = rendered(server, path, body)[0]
        assert "Before" in prompt and f"[{media['type']} left out" in prompt and PNG not in prompt
    assert media["type"] in server.post(path, newest, status=400)["error"]["message"]


@pytest.mark.parametrize("words", ["Adå is 36", "Adå is 36.", "Adå is 36.."])
def test_a_text_file_is_read(server, words):
    data = base64.b64encode(words.encode()).decode()
    file = {"filename": "ada.txt", "file_data": f"data:text/plain;base64,{data}"}
    for path, part in (
        (RESPONSES, {"type": "input_file", **file}),
        (
            CHAT,
            {"type": "file", "file": file},
        ),
    ):
        prompt, warnings = rendered(server, path, conversation(path, user([part])))
        assert f"ada.txt\n{words}\n</document>" in prompt and not warnings


def test_a_tools_own_json_is_not_taken_for_media(server):
    prompt, warnings = rendered(server, CHAT, after_tool(CHAT, {"type": "file", "name": "WORD"}))
    assert "WORD" in prompt and not warnings


# ---- History ----


def hosted(result, content):
    use = {"type": "server_tool_use", "id": "s", "name": "web", "input": {"query": "W1"}}
    return [use, {"type": result, "tool_use_id": "s", "content": content}, text("W3")]


PLAIN = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "W2"}}
BLOCKS = {
    "text document": user([PLAIN | {"title": "W1", "context": "W3"}]),
    "content document": user(
        [{"type": "document", "source": {"type": "content", "content": [text("W1 W2 W3")]}}]
    ),
    "search result": user(
        [{"type": "search_result", "source": "W1", "title": "W2", "content": [text("W3")]}]
    ),
    "web search": assistant(hosted("web_search_tool_result", [{"title": "W2", "url": "u"}])),
    "web fetch": assistant(hosted("web_fetch_tool_result", {"url": "u", "content": PLAIN})),
    "code": assistant(hosted("bash_code_execution_tool_result", {"stdout": "W2"})),
    "mcp": assistant(hosted("mcp_tool_result", [text("W2")])),
    "compaction": assistant([{"type": "compaction", "content": "W1 W2 W3"}]),
}
ITEMS = {
    "custom call": [
        {"type": "custom_tool_call", "call_id": "c", "name": "W1", "input": "W2"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "W3"},
    ],
    "call in a namespace": [
        {"type": "function_call", "call_id": "c", "namespace": "W1", "name": "W2", "arguments": ""},
        {"type": "function_call_output", "call_id": "c", "output": "W3"},
    ],
    "web search": [
        {"type": "web_search_call", "id": "w", "action": {"queries": ["W1", "W2"]}},
        assistant("W3"),
    ],
    "local shell": [
        {"type": "local_shell_call", "call_id": "c", "action": {"command": ["W1", "W2"]}},
        {"type": "local_shell_call_output", "id": "c", "output": "W3"},
    ],
    "shell": [
        {"type": "shell_call", "call_id": "c", "action": {"commands": ["W1"]}},
        {"type": "shell_call_output", "call_id": "c", "output": [{"stdout": "W2", "stderr": "W3"}]},
    ],
    "mcp": [{"type": "mcp_call", "id": "m", "name": "W1", "arguments": "W2", "output": "W3"}],
    "more tools": [
        {"type": "additional_tools", "tools": [namespace("W1", function("W2", description="W3"))]}
    ],
}
CHATS = {
    "refusal part": [assistant([text("W1"), {"type": "refusal", "refusal": "W2 W3"}])],
    "refusal": [assistant(None) | {"refusal": "W1"}, *HI, assistant("W2") | {"refusal": "W3"}],
    "custom call": [
        {
            "role": "assistant",
            "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "W1", "input": "W2"}}],
        },
        {"role": "tool", "tool_call_id": "c", "content": "W3"},
    ],
}
HISTORIES = {f"messages: {name}": (MESSAGES, [turn]) for name, turn in BLOCKS.items()}
HISTORIES |= {f"responses: {name}": (RESPONSES, turns) for name, turns in ITEMS.items()}
HISTORIES |= {f"chat: {name}": (CHAT, turns) for name, turns in CHATS.items()}


@pytest.mark.parametrize("name", HISTORIES)
def test_history_reaches_the_prompt(server, name):
    path, turns = HISTORIES[name]
    body = conversation(path, *HI, *turns, *HI)
    assert "warnings" not in server.post(path, body | {"max_tokens": 1})
    prompt = rendered(server, path, body)[0]
    assert [word for word in ("W1", "W2", "W3") if word not in prompt] == []


def test_an_error_is_marked_as_one(server):
    body = after_tool(MESSAGES, text("No such file"), is_error=True)
    assert "Error:\nNo such file" in rendered(server, MESSAGES, body)[0]


def test_a_passing_system_message_goes_at_the_next_turn(server):
    turns = [*HI, {"role": "system", "content": "WORD", "clear_at": "next_user_message"}]
    assert "WORD" in rendered(server, MESSAGES, {"messages": turns})[0]
    assert "WORD" not in rendered(server, MESSAGES, {"messages": [*turns, assistant("a"), *HI]})[0]


# ---- Namespaces ----

SHOPS = [function("get"), namespace("shop", function("get")), namespace("bank", function("get"))]


@pytest.mark.parametrize("space", [None, "shop", "bank"])
def test_a_call_has_its_namespace_apart(gpt, space):
    choice = {"type": "function", "name": "get", "namespace": space}
    request = {"model": "m", "input": "Go", "tools": SHOPS, "tool_choice": choice, "temperature": 0}
    with gpt.responses.stream(**request) as stream:
        streamed = stream.get_final_response()
    for reply in gpt.responses.create(**request), streamed:
        (call,) = reply.output
        assert (call.type, call.namespace, call.name) == ("function_call", space, "get")


def test_a_namespace_is_described_once(server):
    tools = [namespace("shop", function("get_order"), function("refund")), function("shop__refund")]
    body = {"input": "Go", "tools": tools}
    prompt = rendered(server, RESPONSES, body)[0]
    assert prompt.count("All of shop") == prompt.count("get_order") == 1
    for space, name in ("shop", "refund"), (None, "shop__refund"):
        wanted = [{"type": "function", "name": name, "namespace": space}]
        body["tool_choice"] = {"type": "allowed_tools", "mode": "required", "tools": wanted}
        call = server.post(RESPONSES, body | {"parallel_tool_calls": False})["output"][0]
        assert (call.get("namespace"), call["name"]) == (space, name)
        assert rendered(server, RESPONSES, body)[0] == prompt


def test_a_name_alone_must_be_clear(server):
    body = {"input": "Go", "tool_choice": {"type": "function", "name": "get"}}
    assert server.post(RESPONSES, body | {"tools": SHOPS[2:]})["output"][0]["namespace"] == "bank"
    error = server.post(RESPONSES, body | {"tools": SHOPS[1:]}, status=400)["error"]
    assert "two namespaces" in error["message"]


# ---- Custom tools ----


def test_a_custom_call_streams_its_text(gpt):
    said = dictate(call_text("patch", {"input": AWKWARD}))
    request = {"model": "m", "input": "Go", "tools": [PATCH], "extra_body": said}
    (call,) = gpt.responses.create(**request).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", AWKWARD)
    events = list(gpt.responses.create(**request, stream=True))
    deltas = [e.delta for e in events if e.type == "response.custom_tool_call_input.delta"]
    assert deltas == list(AWKWARD)
    assert events[-3].input == events[-2].item.input == AWKWARD


def test_a_custom_call_in_chat(server, gpt):
    body = {"messages": HI, "tools": [{"type": "custom", "custom": {"name": "patch"}}]}
    said = dictate(call_text("patch", {"input": AWKWARD}))
    reply = gpt.chat.completions.create(model="m", **body, extra_body=said)
    (call,) = reply.choices[0].message.tool_calls
    assert (call.type, call.custom.name, call.custom.input) == ("custom", "patch", AWKWARD)
    deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, body | said)[:-1]]
    pieces = [d["tool_calls"][0]["custom"] for d in deltas if "tool_calls" in d]
    assert (pieces[0]["name"], "".join(p["input"] for p in pieces)) == ("patch", AWKWARD)


@pytest.mark.parametrize("grammar", [LARK, {"syntax": "regex", "definition": "PATCH [xyz]{3}"}])
def test_a_custom_input_fits_its_grammar(server, grammar):
    tool = PATCH | {"format": {"type": "grammar", **grammar}}
    body = {"input": "Go", "tools": [tool], "tool_choice": {"type": "custom", "name": "patch"}}
    inputs = [server.post(RESPONSES, body | {"max_tokens": 400})["output"][0]["input"]]
    assert rendered(server, RESPONSES, body)[0].count("[xyz]{3}") == 1
    custom = {"name": "patch", "format": {"type": "grammar", "grammar": grammar}}
    body = {"messages": HI, "tools": [{"type": "custom", "custom": custom}], "max_tokens": 400}
    body["tool_choice"] = {"type": "custom", "custom": {"name": "patch"}}
    (call,) = server.post(CHAT, body)["choices"][0]["message"]["tool_calls"]
    for written in *inputs, call["custom"]["input"]:
        assert written[:6] == "PATCH " and len(written) == 9 and set(written[6:]) <= set("xyz")


# ---- Deferred tools ----


def test_a_reference_loads_a_tool_and_keeps_the_prefix(server):
    tools = [claude_tool("look"), *(claude_tool(n, defer_loading=True) for n in ("fetch", "never"))]
    body = after_tool(MESSAGES, *[{"type": "tool_reference", "tool_name": "fetch"}] * 2)
    body["tools"] = tools
    assert "warnings" not in server.post(MESSAGES, body | {"max_tokens": 1})
    before = rendered(server, MESSAGES, {"messages": HI, "tools": tools})[0]
    after = rendered(server, MESSAGES, body)[0]
    assert "fetch" not in before and "never" not in after
    assert after.startswith(before) and after.count("Does fetch") == 1
    wants_fetch = {"tools": tools, "logit_bias": {"f": 30}}
    assert called(server, MESSAGES, body | wants_fetch) == "fetch"
    assert called(server, MESSAGES, {"messages": HI} | wants_fetch) == "look"


def test_a_hosted_search_leaves_no_tool_hidden(server):
    search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    tools = [search, claude_tool("look"), claude_tool("fetch", defer_loading=True)]
    assert "Does fetch" in rendered(server, MESSAGES, {"messages": HI, "tools": tools})[0]
    tools = [{"type": "tool_search"}, function("fetch", defer_loading=True)]
    assert "fetch" in rendered(server, RESPONSES, {"input": HI, "tools": tools})[0]


def test_tools_change_in_the_middle_of_a_conversation(server):
    changes = [
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "look"}},
        {
            "type": "tool_addition",
            "tool": {"type": "tool_definition", "definition": claude_tool("fetch")},
        },
    ]
    update = {
        "type": "configuration_update",
        "tools": {"replace": [{"definition": function("fetch")}]},
    }
    for path, tool, change in (
        (MESSAGES, claude_tool("look"), {"role": "system", "content": changes}),
        (RESPONSES, function("look"), update),
    ):
        start = rendered(server, path, conversation(path, *HI) | {"tools": [tool]})[0]
        body = conversation(path, *HI, assistant("a"), *HI, change) | {"tools": [tool]}
        assert called(server, path, body | {"logit_bias": {"l": 30}}) == "fetch"
        assert rendered(server, path, body)[0].startswith(start)


def test_a_client_searches_for_tools(server, gpt):
    said = dictate(call_text("tool_search", CITIES[1]))
    request = {"model": "m", "input": HI, "tools": [SEARCH, function("later", defer_loading=True)]}
    with gpt.responses.stream(**request, extra_body=said) as stream:
        (call,) = stream.get_final_response().output
    assert (call.type, call.execution, call.arguments) == ("tool_search_call", "client", CITIES[1])
    before = rendered(server, RESPONSES, request)[0]
    found = [namespace("shop", function("get", defer_loading=True))]
    output = {"type": "tool_search_output", "call_id": call.call_id, "tools": found}
    request["input"] = [*HI, call.to_dict(), output]
    after = rendered(server, RESPONSES, request)[0]
    assert after.startswith(before) and "All of shop" in after and "later" not in after
    request["tool_choice"] = {"type": "function", "name": "get"}
    assert server.post(RESPONSES, request)["output"][0]["namespace"] == "shop"
    assert rendered(server, RESPONSES, request)[0] == after


# ---- Settings ----


def test_the_older_functions_get_the_older_reply(server, gpt):
    body = {"messages": HI, "functions": [WEATHER], "function_call": {"name": "weather"}}
    said = dictate(call_text("weather", CITIES[0]))
    (choice,) = gpt.chat.completions.create(model="m", **body, extra_body=said).choices
    call = choice.message.function_call
    assert (choice.finish_reason, choice.message.tool_calls) == ("function_call", None)
    assert (call.name, json.loads(call.arguments)) == ("weather", CITIES[0])
    chunks = list(gpt.chat.completions.create(model="m", **body, extra_body=said, stream=True))
    pieces = [piece for chunk in chunks if (piece := chunk.choices[0].delta.function_call)]
    assert pieces[0].name == "weather" and "".join(p.arguments for p in pieces) == call.arguments
    assert chunks[-1].choices[0].finish_reason == "function_call"


@pytest.mark.parametrize("samplers", [["top_k"], [], ["top_p", "adaptive_p"]])
def test_temperature_zero_is_greedy_whatever_the_samplers(server, samplers):
    def answer(**fields):
        reply = server.post(CHAT, {"messages": HI, "temperature": 0, "max_tokens": 16} | fields)
        assert "warnings" not in reply
        return reply["choices"][0]["message"]["content"]

    assert {answer(samplers=samplers, seed=seed) for seed in range(4)} == {answer()}


def test_responses_give_log_probabilities(server, gpt):
    asked = {"model": "m", "top_logprobs": 2, "extra_body": says("greeting")}
    expected = gpt.chat.completions.create(messages=HI, **asked).choices[0].logprobs.content[:-1]
    events = list(gpt.responses.create(input=HI, stream=True, **asked))
    streamed = [p for e in events if e.type == "response.output_text.delta" for p in e.logprobs]
    for found in streamed, events[-1].response.output[0].content[0].logprobs:
        assert [(p.token, p.logprob, len(p.top_logprobs)) for p in found] == [
            (p.token, p.logprob, 2) for p in expected
        ]


@pytest.mark.parametrize(
    "field", [{"guided_choice": ["xy"]}, {"structured_outputs": {"regex": "xy"}}]
)
def test_every_api_takes_vllms_constraints(server, field):
    for path in MESSAGES, RESPONSES:
        assert '"xy"' in json.dumps(server.post(path, conversation(path, *HI) | field))


def test_settings_reach_the_template(build, scripted_model):
    template = "{{ reasoning_effort }} {{ enable_thinking }} {{ mine }} {{ tools | tojson }}"
    template += "{% for m in messages %}{{ m.content }}{% endfor %}<tool_call>"
    with serving(build, scripted_model, "-c", 512, "--chat-template", template) as server:
        body = {
            "messages": HI,
            "output_config": {"effort": "low"},
            "thinking": {"type": "adaptive"},
        }
        body["chat_template_kwargs"] = {"mine": "kept"}
        body["tools"] = [claude_tool("a", strict=True, input_examples=[{"WORD": 1}])]
        prompt = rendered(server, MESSAGES, body)[0]
        assert prompt.startswith("low True kept") and "WORD" in prompt


def test_only_a_strict_tool_is_refused_for_its_schema(server):
    schema = {"type": "object", "properties": {"a": {"type": "string", "pattern": r"(a)\1"}}}
    for strict in False, True:
        flat = {"name": "f", "parameters": schema, "strict": strict}
        for path, tool in (
            (CHAT, {"type": "function", "function": flat}),
            (RESPONSES, {"type": "function", **flat}),
            (MESSAGES, {"name": "f", "input_schema": schema, "strict": strict}),
        ):
            body = conversation(path, *HI) | {"tools": [tool], "max_tokens": 1}
            reply = server.post(path, body, status=400 if strict else 200)
            assert "pattern" in (reply["error"]["message"] if strict else reply["warnings"][0])


# ---- Warnings ----

SECRET = {"encrypted_content": "SECRET"}
REPORTED = [
    (CHAT, {"samplers": ["top_k"], "top_p": 0.5, "min_p": 0}, "top_p"),
    (CHAT, {"mirostat": 2, "repeat_penalty": 1.3}, "repeat_penalty"),
    (CHAT, {"adaptive_target": 0.5}, "adaptive_target"),
    (CHAT, {"web_search_options": {}}, "web_search_options"),
    (CHAT, {"messages": [user("Hi") | {"name": "Ada"}]}, "message's name"),
    (CHAT, {"verbosity": "low"}, "verbosity"),
    (CHAT, {"tools": [{"type": "code_interpreter"}]}, "code_interpreter"),
    ("/completion", {"prompt": "a", "samplers": "k", "temperature": 2}, "temperature"),
    ("/v1/completions", {"prompt": "a", "samplers": "k", "dry_multiplier": 1}, "dry_multiplier"),
    (RESPONSES, {"tools": [{"type": "web_search"}]}, "web_search"),
    (RESPONSES, {"store": True, "background": True}, "background"),
    (RESPONSES, {"input": [{"type": "compaction", **SECRET}, *HI]}, "compaction"),
    (RESPONSES, {"input": [{"type": "reasoning", "summary": [], **SECRET}, *HI]}, "reasoning"),
    (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "web_search"),
    (MESSAGES, {"context_management": {"edits": [{"type": "clear_tool_uses"}]}}, "context_man"),
    (MESSAGES, {"messages": [user([PLAIN | {"citations": {"enabled": True}}])]}, "citations"),
    (MESSAGES, after_tool(MESSAGES, {"type": "tool_reference", "tool_name": "gone"}), "gone"),
]


@pytest.mark.parametrize(("path", "fields", "cause"), REPORTED, ids=[r[2] for r in REPORTED])
def test_what_is_left_out_is_reported(server, path, fields, cause):
    body = conversation(path, *HI) | {"max_tokens": 1} | fields
    (warning,) = server.post(path, body)["warnings"]
    assert cause in warning
    events = [e for e in server.stream(path, body) if e != "[DONE]"]
    holder = events[0]["message"] if path == MESSAGES else events[-1].get("response", events[-1])
    assert holder["warnings"] == [warning]


REFUSED = [
    (CHAT, {"modalities": ["text", "audio"]}, "audio"),
    (CHAT, {"tools": [{"type": "custom", "custom": {}}]}, "name is missing"),
    (RESPONSES, {"prompt": {"id": "p"}}, "stores no"),
    (RESPONSES, {"tools": [{"type": "web_search"}], "tool_choice": {"type": "mcp"}}, "mcp"),
    (RESPONSES, {"tools": [namespace("a", function("b"), function("b"))]}, "two tools"),
    (RESPONSES, {"tools": [PATCH | {"format": {"type": "grammar"}}]}, "lark or regex"),
    (RESPONSES, {"tools": [namespace("a", *(function(f"f{i}") for i in range(1025)))]}, "1024"),
    (MESSAGES, {"thread": {"type": "continue", "previous_message_id": "m"}}, "stores nothing"),
    (MESSAGES, {"messages": [user([{"type": "thinking", "thinking": "a"}])]}, "assistant"),
]


@pytest.mark.parametrize(("path", "fields", "cause"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_cannot_be_done_is_refused(server, path, fields, cause):
    body = conversation(path, *HI) | {"max_tokens": 1} | fields
    assert cause in server.post(path, body, status=400)["error"]["message"]


def test_the_clients_take_warnings(server, gpt):
    more = {"model": "m", "extra_body": {"samplers": "k", "min_p": 0.5, "max_tokens": 1}}
    with connect(anthropic, server.url).messages.stream(
        messages=HI, max_tokens=1, **more
    ) as stream:
        replies = [stream.get_final_message(), gpt.responses.create(input=HI, **more)]
    replies.append(gpt.chat.completions.create(messages=HI, **more))
    assert all("min_p" in reply.warnings[0] for reply in replies)


def test_the_log_has_each_warning_once_and_as_text(server):
    for kind in "odd\n\x1b[2J", "odd\n\x1b[2J", "the last":
        server.post(RESPONSES, {"input": "a", "max_tokens": 1, "tools": [{"type": kind}]})
    wait_for(lambda: any("the last" in line for line in server.log))
    (line,) = [line for line in server.log if "odd" in line]
    assert r"odd\n\x1b[2J" in line


def test_changes_of_tools_cannot_grow_without_bound(server):
    tools = [namespace("n" * 120, *(function(f"{i:0120}") for i in range(1000)))]
    again = [{"reference": {"type": "namespace", "name": "n" * 120}}]
    updates = [{"type": "configuration_update", "tools": {"replace": again}}] * 5000
    error = server.post(RESPONSES, {"tools": tools, "input": updates}, status=400)["error"]
    assert "written out" in error["message"]


def test_warnings_are_bounded(server):
    tools = [{"type": f"kind {i}"} for i in range(300)]
    warnings = rendered(server, RESPONSES, {"input": "a", "tools": tools})[1]
    assert len(warnings) == 257 and "more warnings" in warnings[-1]
