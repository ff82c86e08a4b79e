"""Parts, files and fields as other services' clients send them: their words reach the prompt."""

import base64

import anthropic
import pytest
from agent_support import (
    CHAT,
    MESSAGES,
    PNG,
    RESPONSES,
    assistant,
    call_text,
    dictate,
    rendered,
    user,
)
from client_support import connect
from server_support import HI, TEMPLATE, serving

USE = {"type": "tool_use", "id": "1", "name": "look", "input": {}}
SOURCE = base64.b64encode("print('plüm')".encode()).decode()
PDF = base64.b64encode(b"%PDF-1.4 plain").decode()


@pytest.fixture(scope="module")
def server(build, scripted_model, tmp_path_factory):
    file = tmp_path_factory.mktemp("template") / "settings.jinja"
    file.write_text("({{ enable_thinking }}/{{ reasoning_effort }})" + TEMPLATE)
    with serving(build, scripted_model, "-c", 4096, "--chat-template-file", file) as running:
        yield running


def text(words, type="text"):
    return {"type": type, "text": words}


def thought(words):
    return {"type": "thinking", "thinking": words}


def resulting(part):
    return [*HI, assistant([USE]), user([{"type": "tool_result", "tool_use_id": "1"} | part])]


def file(data):
    return [user([{"type": "input_file", "filename": "a.py", "file_data": data}]), *HI]


def show(server, path, messages, **fields):
    key = "input" if path == RESPONSES else "messages"
    return rendered(server, path, {key: messages, "max_tokens": 1, **fields})


@pytest.mark.parametrize(
    ("path", "messages", "expected"),
    [
        (CHAT, [user([text("plum", "input_text")])], "user\nplum<"),
        (CHAT, [*HI, assistant([text("plum", "output_text")]), *HI], "assistant\nplum<"),
        (CHAT, [*HI, assistant([text("plum", "reasoning")]), *HI], "<think>\nplum\n</think>"),
        (CHAT, [*HI, assistant([thought([text("plum")])]), *HI], "<think>\nplum\n</think>"),
        (CHAT, [*resulting({"content": "plum"}), *HI], '"content":"plum"'),
        (MESSAGES, resulting({"content": [{"type": "json", "json": ["plum"]}]}), '["plum"]'),
        (
            MESSAGES,
            [user([{"type": "document", "source": {"type": "base64", "data": SOURCE}}])],
            "<document>\nprint('plüm')\n</document>",
        ),
        (RESPONSES, file(SOURCE), "a.py\nprint('plüm')\n"),
        (RESPONSES, file(f"data:application/x-python;base64,{SOURCE}"), "a.py\nprint('plüm')\n"),
        (MESSAGES, [*HI, assistant("One."), assistant("Two."), *HI], "One.\n\nTwo."),
        (MESSAGES, [*HI, assistant([text("One."), USE, text("Two.")]), *HI], "One.\n\nTwo."),
        (MESSAGES, [*HI, assistant([text("plu"), text("m")]), *HI], "plum"),
        (MESSAGES, [*HI, assistant([thought("One."), thought("Two.")]), *HI], "One.\n\nTwo."),
        (RESPONSES, [*HI, assistant("One."), assistant("Two."), *HI], "One.\n\nTwo."),
        (RESPONSES, [*HI, assistant("One."), assistant(" Two."), *HI], "One. Two."),
    ],
)
def test_words_arrive(server, path, messages, expected):
    prompt, warnings = show(server, path, messages)
    assert (expected in prompt, warnings) == (True, []), prompt


@pytest.mark.parametrize(
    ("path", "messages"),
    [
        (RESPONSES, file(PNG)),
        (RESPONSES, file(PDF)),
        (MESSAGES, resulting({"content": [{"type": "resource", "resource": {"blob": PNG}}]})),
        (CHAT, [user("Look.") | {"images": [PNG]}]),
    ],
)
def test_what_is_no_text_is_left_out_with_a_warning(server, path, messages):
    prompt, warnings = show(server, path, messages)
    assert len(warnings) == 1 and not any(word in prompt for word in (PNG[:20], "PNG", "PDF"))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "(/)"),
        ({"enable_thinking": False}, "(False/)"),
        ({"think": True}, "(True/)"),
        ({"think": "low"}, "(/low)"),
        ({"thinking": {"type": "disabled"}}, "(False/)"),
        ({"reasoning": {"enabled": True, "effort": "low"}, "reasoning_effort": None}, "(True/low)"),
        ({"reasoning": {"effort": "low"}, "reasoning_effort": "high"}, "(/high)"),
        ({"think": False, "chat_template_kwargs": {"enable_thinking": True}}, "(True/)"),
    ],
)
def test_other_names_for_thinking(server, fields, expected):
    assert show(server, CHAT, HI, **fields)[0].startswith(expected)


def test_the_tools_that_anthropic_defines_for_a_client_can_be_called(server):
    tools = [
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
    ]
    prompt, warnings = show(server, MESSAGES, HI, tools=tools)
    assert ("restart" in prompt, "old_str" in prompt, warnings) == (True, True, [])
    answer = dictate(call_text("bash", {"command": "ls"})) | {"thinking_budget_tokens": 0}
    [use] = (
        connect(anthropic, server.url)
        .messages.create(model="m", max_tokens=200, messages=HI, tools=tools, extra_body=answer)
        .content
    )
    assert (use.name, use.input) == ("bash", {"command": "ls"})
