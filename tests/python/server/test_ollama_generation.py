"""Ollama's /api/chat and /api/generate, through its official client and as bytes."""

import json

import ollama
import pytest
from agent_support import CHAT, PNG, assistant, rendered, user
from server_support import CITIES, CITY, HI, TOOLS, says, serving

CONTEXT = 1024
SHORT = {"num_predict": 8, "seed": 3}
SYSTEM = {"role": "system", "content": "Be brief."}


@pytest.fixture(scope="module")
def server(build, scripted_model):
    with serving(build, scripted_model, "-c", CONTEXT) as running:
        yield running


@pytest.fixture
def client(server):
    return ollama.Client(server.url, trust_env=False)


def ask(server, route, status=200, **fields):
    body = {"model": "tiny", "stream": False, "options": SHORT} | fields
    return server.post(f"/api/{route}", body, status)


def lines(server, route, **fields):
    with server.open("POST", f"/api/{route}", {"model": "tiny"} | fields) as response:
        assert (response.status, response.headers["Content-Type"]) == (200, "application/x-ndjson")
        return [json.loads(line) for line in response]


def prompt_of(server, reply):
    tokens = reply["context"][: reply["prompt_eval_count"]]
    return server.post("/detokenize", {"tokens": tokens})["content"]


def bits(logprobs):
    return [(entry["bytes"], entry["logprob"]) for entry in logprobs]


def assert_answers_as(server, reply, **request):
    """The babbling model's log-probabilities tell any two prompts apart."""
    twin = server.post(CHAT, {"max_tokens": 8, "seed": 3, "logprobs": True} | request)
    assert reply["prompt_eval_count"] == twin["usage"]["prompt_tokens"]
    assert bits(reply["logprobs"]) == bits(twin["choices"][0]["logprobs"]["content"])


# ---- Replies ----


def test_a_chat_streams_by_default_and_ends_with_its_figures(server):
    *pieces, last = lines(server, "chat", messages=HI, options=says("greeting"))
    assert [p["message"]["content"] for p in pieces] == ["Hello", " there,", " fri", "end"]
    assert {(p["model"], p["done"], p["message"]["role"]) for p in pieces} == {
        ("tiny", False, "assistant")
    }
    assert (last["done"], last["done_reason"], last["eval_count"]) == (True, "stop", 5)
    assert last["prompt_eval_count"] == len(
        server.post(f"{CHAT}/render", {"messages": HI})["token_ids"]
    )
    parts = [last[f"{name}_duration"] for name in ("load", "prompt_eval", "eval")]
    assert min(parts) > 0 and sum(parts) <= last["total_duration"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_gets_thinking_apart(client, stream):
    asked = {"model": "tiny", "think": True, "options": says("thought"), "stream": stream}
    chat, text = client.chat(messages=HI, **asked), client.generate(prompt="Hi", **asked)
    chat, text = (list(chat), list(text)) if stream else ([chat], [text])
    assert "".join(c.message.thinking or "" for c in chat) == "Let me see."
    assert "".join(c.message.content for c in chat) == "It is four."
    assert "".join(t.thinking or "" for t in text) == "Let me see."
    assert "".join(t.response for t in text) == "It is four."


def test_think_false_holds_under_a_template_without_a_switch(client):
    options = says("thought") | SHORT
    assert not client.chat("tiny", HI, think=False, options=options).message.thinking


def test_think_reaches_the_template(build, scripted_model):
    template = "{{ enable_thinking }} {{ reasoning_effort }} {{ messages[0].content }}"
    with serving(build, scripted_model, "--chat-template", template) as server:
        for think, start in ((None, " "), (True, "True "), (False, "False "), ("low", "True low")):
            reply = ask(server, "generate", prompt="Hi", think=think)
            assert prompt_of(server, reply) == f"{start} Hi"


@pytest.mark.parametrize("stream", [False, True])
def test_the_client_calls_a_python_function(server, client, stream):
    def weather(city: str) -> str:
        """The weather in a city."""

    reply = client.chat("tiny", HI, tools=[weather], options=says("calls"), stream=stream)
    replies = list(reply) if stream else [reply]
    calls = [call.function for r in replies for call in r.message.tool_calls or []]
    assert [(call.name, call.arguments) for call in calls] == [("weather", c) for c in CITIES]
    assert replies[-1].done_reason == "stop"


def test_calls_and_results_return_to_the_model(server, client):
    called = client.chat("tiny", HI, tools=TOOLS, options=says("calls")).message
    results = [{"role": "tool", "tool_name": "weather", "content": t} for t in ("Rain", "")]
    reply = client.chat("tiny", [*HI, called, *results], tools=TOOLS, options=SHORT)
    calls = [{"function": {"name": "weather", "arguments": json.dumps(c)}} for c in CITIES]
    messages = [*HI, assistant("") | {"tool_calls": calls}, *results]
    twin = server.post(CHAT, {"messages": messages, "tools": TOOLS, "max_tokens": 8, "seed": 3})
    assert reply.message.content == twin["choices"][0]["message"]["content"]
    assert reply.prompt_eval_count == twin["usage"]["prompt_tokens"]


def test_a_call_that_was_cut_off_is_not_made(server):
    options = says("calls") | {"num_predict": 11}
    whole = ask(server, "chat", messages=HI, tools=TOOLS, options=options)
    streamed = lines(server, "chat", messages=HI, tools=TOOLS, options=options)
    for replies in ([whole], streamed):
        calls = [c for r in replies for c in r["message"].get("tool_calls", [])]
        assert [c["function"]["arguments"] for c in calls] == CITIES[:1]
        assert replies[-1]["done_reason"] == "length"
        assert "ended inside it" in replies[-1]["warnings"][0]


def test_logprobs_are_the_same_streamed_and_whole(server, client):
    fields = {"messages": HI, "logprobs": True, "top_logprobs": 3, "options": SHORT}
    whole = ask(server, "chat", **fields)
    assert_answers_as(server, whole, messages=HI)
    streamed = [e for line in lines(server, "chat", **fields) for e in line.get("logprobs", [])]
    assert streamed == whole["logprobs"]
    assert [len(e.top_logprobs) for e in client.chat("tiny", **fields).logprobs] == [3] * 8


@pytest.mark.parametrize("fields", [{"prompt": "Hi"}, {"prompt": "Hi", "raw": True}, {}])
def test_format_holds_the_answer(server, fields):
    route, fields = ("generate", fields) if fields else ("chat", {"messages": HI})
    schema = CITY | {"properties": {"city": {"enum": ["Lima"]}}, "additionalProperties": False}
    closes = {"logit_bias": {str(ord("}")): 100}, "seed": 3}
    for format, expected in ((schema, {"city": "Lima"}), ("json", {})):
        reply = ask(server, route, format=format, options=closes, think=False, **fields)
        assert json.loads(reply.get("response") or reply["message"]["content"]) == expected


def test_a_failure_in_a_stream_is_its_last_line(build, scripted_model):
    with serving(build, scripted_model, "-c", 100_000) as server:
        replies = ollama.Client(server.url, trust_env=False).generate("tiny", "a", stream=True)
        assert not next(replies).done
        server.process.send_signal(2)
        with pytest.raises(ollama.ResponseError, match="shutting down"):
            list(replies)
        server.process.wait()


# ---- Options and fields ----


def test_options_are_the_samplers_settings(server):
    options = {"temperature": 1.3, "top_k": 90, "top_p": 0.99, "min_p": 0.001, "typical_p": 0.98}
    options |= {"repeat_penalty": 1.5, "repeat_last_n": 9, "presence_penalty": 0.4, "stop": ["zz"]}
    reply = ask(server, "chat", messages=HI, logprobs=True, options=SHORT | options)
    assert_answers_as(server, reply, messages=HI, **options)
    assert reply["done_reason"] == "length"
    assert reply["message"] != ask(server, "chat", messages=HI)["message"]


def test_what_apps_send_by_habit_changes_nothing(server):
    habits = {"num_ctx": 8, "num_keep": 24, "num_gpu": 99, "num_thread": 8, "use_mmap": True}
    habits |= {"tfs_z": 1, "penalize_newline": True, "mirostat": 0, "stop": None, "numa": False}
    empty = {"format": "", "tools": [], "keep_alive": "5m", "think": None}
    messages = [{"role": "User", "content": "Hi", "images": [], "tool_calls": None}]
    reply = ask(server, "chat", messages=messages, logprobs=True, options=SHORT | habits, **empty)
    assert_answers_as(server, reply, messages=HI)
    assert "warnings" not in reply


def test_what_has_no_effect_is_named(server):
    options = SHORT | {"num_ctx": 131072, "temprature": 0}
    warnings = ask(server, "chat", messages=HI, options=options, shift=True)["warnings"]
    assert [
        name in text
        for name, text in zip(("temprature", "shift", "num_ctx"), warnings, strict=True)
    ] == [True] * 3


def test_think_is_named_where_no_template_could_obey_it(server):
    assert "think" in ask(server, "generate", prompt="a", raw=True, think=True)["warnings"][0]


def test_an_earlier_image_becomes_a_note(server):
    messages = [user("See") | {"images": [PNG]}, assistant("Yes"), *HI]
    assert "'image' is left out" in ask(server, "chat", messages=messages)["warnings"][0]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"options": {"tfs_z": 0.5}}, "tfs_z must be 1"),
        ({"options": {"num_predict": "9"}}, "num_predict must be a number"),
        ({"options": {"top_k": 0.5}}, "top_k must be a whole number"),
        ({"options": []}, "options must be an object"),
        ({"format": "yaml"}, "format must be"),
        ({"think": 1}, "think must be"),
        ({"images": [PNG]}, "reads only text"),
        ({"raw": True, "system": "S"}, "no place for system"),
        ({"context": [1 << 20]}, "context: expected"),
        ({"suffix": "b"}, "fill"),
        ({"template": "{{ range .Tools }}{{ end }}"}, "{{ range .Tools }}"),
        ({"template": "{{ /* a }} */ }}{{ .Prompt }}"}, "{{ /* a }}"),
        ({"template": r'{{ printf "\%s\%s" "~ range(3) ~" "~" }}{{ .Prompt }}'}, "not supported"),
        ({"template": "{{ .Prompt }}\0."}, "NUL"),
        ({"template": "{{ if .Prompt }}" * 65}, "64 deep"),
        ({"template": "{{ range $.Prompt }}" * 60 + "{{ $a := 1 }}" + "{{ end }}" * 60}, "steps"),
        ({"template": "Hi{{ if .Prompt }}!{{ end }}"}, "leaves out the prompt"),
        ({"template": "{{ if .Prompt }}{{ .Prompt }}"}, "without an end"),
        ({"template": "{{ .Prompt }"}, "without a }}"),
        ({"template": "{{ .Prompt }}", "system": "S"}, "leaves out the system"),
        ({"messages": "Hi"}, "messages must be an array"),
        ({"messages": [{"content": "Hi"}]}, "messages[0]: role is missing"),
        ({"messages": [user("Hi") | {"images": [PNG]}]}, "reads only text"),
        ({"messages": HI, "tools": [{"name": "f"}]}, "tools[0]: function is missing"),
    ],
)
def test_a_refusal_names_its_cause(server, fields, words):
    route = "chat" if "messages" in fields else "generate"
    assert words in ask(server, route, 400, **{"prompt": "Hi", "stream": True} | fields)["error"]


# ---- The prompts of /api/generate ----

TURN = "{{ if .System }}<{{ .System }}> {{- /* gap */}} {{ else -}}\n - {{ end }}"
TURN += "{{.Prompt}}={{ .Response }}."
EACH = '{{ range .Messages }}{{ .Role }}:{{ .Content }}{{ if ne .Role "user" }};{{ end }}{{ end }}>'


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"template": "{{ .Prompt }}"}, "Hi"),
        ({"template": TURN}, "- Hi="),
        ({"template": TURN, "system": "S"}, "<S> Hi="),
        ({"template": TURN, "context": [*b"ab"]}, "ab- Hi="),
        ({"template": "{{if not .Prompt}}a{{else if .Prompt}}{{.Prompt}}{{else}}b{{end}}"}, "Hi"),
        ({"template": "{{if .System}}{{if .Prompt}}a{{else}}b{{end}}{{end}}{{.Prompt}}"}, "Hi"),
        ({"template": "{{ .System }}{# {% \n{{ .Prompt }}\n", "system": "{{"}, "{{{# {% \nHi\n"),
        ({"template": EACH}, "user:Hi>"),
        ({"template": EACH, "system": "S"}, "system:S;user:Hi>"),
    ],
)
def test_a_request_brings_its_own_template(server, fields, expected):
    assert prompt_of(server, ask(server, "generate", prompt="Hi", **fields)) == expected


def test_a_raw_prompt_is_completed(server, client):
    reply = client.generate("tiny", "<|im_start|>ab", raw=True, options=SHORT)
    twin = server.post("/completion", {"prompt": "<|im_start|>ab", "n_predict": 8, "seed": 3})
    assert (reply.response, reply.prompt_eval_count, reply.context) == (twin["content"], 3, None)


@pytest.mark.parametrize(("stop", "said"), [([], "Hello there, friend"), ([","], "Hello there")])
def test_context_continues_the_conversation_as_a_chat_would(server, stop, said):
    fields = {"system": SYSTEM["content"], "options": says("greeting") | {"stop": stop}}
    first = ask(server, "generate", prompt="Hi", **fields)
    second = ask(server, "generate", prompt="More", context=first["context"], **fields)
    messages = [SYSTEM, *HI, assistant(said), user("More")]
    assert prompt_of(server, second) == rendered(server, CHAT, {"messages": messages})[0]


def test_a_new_system_text_reaches_a_conversation_under_way(server):
    reply = ask(server, "generate", prompt="More", system="Rhyme", context=[*b"ab"])
    assert "user\nRhyme\nMore<|im_end|>" in prompt_of(server, reply)


# ---- Long prompts ----

TALK = [m for i in range(20) for m in (user(f"{i}?" * 20), assistant(f"{i}!" * 20))]


@pytest.mark.parametrize("truncate", [None, False])
def test_a_prompt_is_not_cut_unasked(server, truncate):
    for route in ("chat", "generate"):
        fields = {"messages": [*TALK, *HI], "prompt": "a" * CONTEXT, "truncate": truncate}
        assert "prompt is too long" in ask(server, route, 400, **fields)["error"]


@pytest.mark.parametrize(("num_ctx", "most"), [(None, CONTEXT - 8), (300, 300)])
def test_truncate_drops_the_fewest_old_messages(server, num_ctx, most):
    def size(messages):
        return len(server.post(f"{CHAT}/render", {"messages": messages})["token_ids"])

    tails = ([SYSTEM, *TALK[i:], *HI] for i in range(len(TALK)))
    fields = {"truncate": True, "logprobs": True, "options": SHORT | {"num_ctx": num_ctx}}
    reply = ask(server, "chat", messages=[SYSTEM, *TALK, *HI], **fields)
    assert_answers_as(server, reply, messages=next(t for t in tails if size(t) <= most))
    assert "oldest messages" in reply["warnings"][0]
    assert "warnings" not in ask(server, "chat", messages=[SYSTEM, *TALK[:2], *HI], **fields)


def test_truncate_cuts_a_lone_question_at_its_start(server):
    reply = ask(server, "generate", prompt="é" * 5000 + "?", system="S", truncate=True)
    head, question = prompt_of(server, reply).split("user\n")
    assert "system\nS" in head and question.strip("é") == "?<|im_end|>\n<|im_start|>assistant\n"
    assert CONTEXT - 9 <= reply["prompt_eval_count"] <= CONTEXT - 8 and reply["eval_count"] == 8


def test_truncate_never_drops_the_system_text(server):
    reply = ask(server, "generate", 400, prompt="Hi", system="S" * CONTEXT, truncate=True)
    assert "prompt is too long" in reply["error"]


def test_truncate_keeps_the_first_tokens_of_a_plain_prompt(server):
    options = SHORT | {"num_ctx": 10, "num_keep": 2}
    fields = {"prompt": "ab" + "c" * 5000 + "d", "template": "{{ .Prompt }}", "options": options}
    assert prompt_of(server, ask(server, "generate", truncate=True, **fields)) == "abcccccccd"
