"""Each API, through its official client."""

import json
from typing import Literal

import anthropic
import openai
import pydantic
import pytest
from client_support import KEY, connect, respond
from openai.lib.streaming.chat import ChatCompletionStreamState
from server_support import CITIES, CITY, HI, TOOLS, WEATHER, says, serving

ANTHROPIC_TOOLS = [{"name": "weather", "description": WEATHER["description"], "input_schema": CITY}]
FLAT_TOOLS = [{"type": "function", "strict": False, **WEATHER}]


class Verdict(pydantic.BaseModel):
    colour: Literal["red", "green"]
    sure: bool


@pytest.fixture(scope="module")
def server(build, scripted_model):
    with serving(build, scripted_model, "-a", "tiny", "-c", 2048) as running:
        yield running


@pytest.fixture(scope="module")
def gpt(server):
    return connect(openai, server.url)


@pytest.fixture(scope="module")
def claude(server):
    return connect(anthropic, server.url)


def chat(gpt, streamed, **fields):
    fields = {"model": "tiny", "messages": HI} | fields
    if not streamed:
        return gpt.chat.completions.create(**fields)
    state = ChatCompletionStreamState()
    options = {"include_usage": True}
    for chunk in gpt.chat.completions.create(**fields, stream=True, stream_options=options):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def message(claude, streamed, **fields):
    fields = {"model": "tiny", "messages": HI, "max_tokens": 100} | fields
    if not streamed:
        return claude.messages.create(**fields)
    with claude.messages.stream(**fields) as stream:
        return stream.get_final_message()


both_ways = pytest.mark.parametrize("streamed", [False, True])


def test_models(gpt):
    assert [model.id for model in gpt.models.list()] == ["tiny"]
    assert gpt.models.retrieve("tiny").meta["n_ctx_train"] == 4096


@both_ways
def test_chat(gpt, streamed):
    reply = chat(gpt, streamed, **says("greeting"))
    (choice,) = reply.choices
    assert (choice.message.content, choice.finish_reason) == ("Hello there, friend", "stop")
    prompt = len("user\nHi\nassistant\n") + 3
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (prompt, 5)
    assert reply.usage.total_tokens == prompt + 5


@both_ways
def test_chat_reasoning(gpt, streamed):
    said = chat(gpt, streamed, **says("thought")).choices[0].message
    assert (said.reasoning_content, said.content) == ("Let me see.", "It is four.")


@both_ways
def test_chat_tools(gpt, streamed):
    (choice,) = chat(gpt, streamed, tools=TOOLS, **says("calls")).choices
    calls = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert [json.loads(call.function.arguments) for call in calls] == CITIES
    assert [call.function.name for call in calls] == ["weather"] * 2
    assert len({call.id for call in calls}) == 2


@both_ways
def test_choices_take_successive_seeds(gpt, streamed):
    fields = {"max_tokens": 12, "logprobs": True, "top_logprobs": 2}
    together = chat(gpt, streamed, n=3, seed=5, **fields)
    alone = [chat(gpt, False, seed=5 + i, **fields).choices[0] for i in range(3)]
    assert len({choice.message.content for choice in alone}) == 3
    for found, expected in zip(together.choices, alone, strict=True):
        assert found.message.content == expected.message.content
        assert found.logprobs.content == expected.logprobs.content
        assert [len(token.top_logprobs) for token in found.logprobs.content] == [2] * 12
    assert together.usage.completion_tokens == 36


def test_structured_output(gpt, claude):
    fields = {"model": "tiny", "extra_body": {"seed": 1, "logit_bias": {"{": 60}}}
    reply = gpt.chat.completions.parse(messages=HI, response_format=Verdict, **fields)
    assert isinstance(reply.choices[0].message.parsed, Verdict)
    response = gpt.responses.parse(input="Hi", text_format=Verdict, **fields)
    assert response.output_parsed == reply.choices[0].message.parsed
    answer = claude.messages.parse(messages=HI, max_tokens=900, output_format=Verdict, **fields)
    assert isinstance(answer.parsed_output, Verdict)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(gpt, server):
    fields = {"model": "tiny", "max_tokens": 9, "seed": 2}
    reply = gpt.completions.create(prompt=["one", "two"], n=2, **fields)
    assert [(c.index, c.finish_reason) for c in reply.choices] == [(i, "length") for i in range(4)]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (6, 36)
    by_id = gpt.completions.create(prompt=list(b"two"), **fields)
    assert by_id.choices[0].text == reply.choices[2].text
    # The client's type for a chunk allows no null finish_reason, though OpenAI sends one.
    *chunks, _ = server.stream("/v1/completions", fields | {"prompt": "two"})
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == by_id.choices[0].text


@both_ways
def test_responses(gpt, streamed):
    response = respond(gpt, streamed, extra_body=says("thought"))
    assert [item.type for item in response.output] == ["reasoning", "message"]
    assert (response.status, response.output_text) == ("completed", "It is four.")
    assert response.output[0].content[0].text == "Let me see."
    assert response.usage.output_tokens == 5

    cut = respond(gpt, streamed, max_output_tokens=2, extra_body=says("greeting"))
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (cut.output_text, cut.output[0].status) == ("Hello there,", "incomplete")


@both_ways
def test_responses_tools(gpt, streamed):
    tools = [*FLAT_TOOLS, {"type": "web_search"}]
    response = respond(gpt, streamed, tools=tools, extra_body=says("calls"))
    assert [json.loads(item.arguments) for item in response.output] == CITIES


@both_ways
def test_messages(claude, streamed):
    reply = message(claude, streamed, extra_body=says("thought"))
    assert (reply.content[0].thinking, reply.content[1].text) == ("Let me see.", "It is four.")
    assert (reply.stop_reason, reply.usage.output_tokens) == ("end_turn", 5)
    counted = claude.messages.count_tokens(model="tiny", messages=HI).input_tokens
    assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == counted

    stopped = message(claude, streamed, stop_sequences=["x", "re,"], extra_body=says("greeting"))
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "re,")
    assert stopped.content[0].text == "Hello the"
    assert message(claude, streamed, max_tokens=3).stop_reason == "max_tokens"


@both_ways
def test_messages_tools(claude, streamed):
    reply = message(claude, streamed, tools=ANTHROPIC_TOOLS, extra_body=says("calls"))
    assert ([block.input for block in reply.content], reply.stop_reason) == (CITIES, "tool_use")


def test_one_history_is_one_prompt_in_every_api(server):
    arguments = json.dumps(CITIES[0])
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    as_chat = [
        {"role": "system", "content": "Be brief."},
        *HI,
        {"role": "assistant", "reasoning_content": "Hm.", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "Rain"},
        {"role": "user", "content": "And?"},
    ]
    as_responses = [
        {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "c1", **call["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": "Rain"},
        {"role": "user", "content": "And?"},
    ]
    turn = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        {"type": "text", "text": "Wait."},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": CITIES[0]},
    ]
    result = [
        {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Rain"}]},
        {"type": "text", "text": "And?", "cache_control": {"type": "ephemeral"}},
    ]
    as_messages = [*HI, {"role": "assistant", "content": turn}, {"role": "user", "content": result}]

    def usage(path, **body):
        return server.post(path, body | {"max_tokens": 1})["usage"]

    count = usage("/v1/chat/completions", messages=as_chat, tools=TOOLS)["prompt_tokens"]
    found = usage("/v1/responses", instructions="Be brief.", input=as_responses, tools=FLAT_TOOLS)
    assert found["input_tokens"] == count
    assert found["input_tokens_details"]["cached_tokens"] == count - 1
    found = usage("/v1/messages", system="Be brief.", messages=as_messages, tools=ANTHROPIC_TOOLS)
    assert (found["input_tokens"], found["cache_read_input_tokens"]) == (1, count - 1)


def test_errors_take_each_clients_shape(build, scripted_model):
    long = [{"role": "user", "content": "x" * 600}]
    with serving(build, scripted_model, "-c", 512, "--api-key", f"other,{KEY}") as server:
        with pytest.raises(openai.AuthenticationError) as caught:
            chat(connect(openai, server.url, KEY[:-1]), False)
        assert caught.value.code == "invalid_api_key"
        with pytest.raises(openai.BadRequestError) as caught:
            chat(connect(openai, server.url), True, messages=long)
        assert caught.value.code == "context_length_exceeded"

        with pytest.raises(anthropic.AuthenticationError) as caught:
            message(connect(anthropic, server.url, KEY * 2), False)
        assert caught.value.body["error"]["type"] == "authentication_error"
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as caught:
            message(connect(anthropic, server.url), True, messages=long)
        assert caught.value.body["type"] == "error"


def test_a_real_model_completes_a_tool_loop(build, smol135_q8_0):
    city = {"type": "object", "properties": {"city": {"enum": ["Paris", "Lima"]}}}
    city |= {"required": ["city"], "additionalProperties": False}
    tools = [{"type": "function", "function": WEATHER | {"parameters": city}}]
    history = [{"role": "user", "content": "What is the temperature in Paris?"}]
    with serving(build, smol135_q8_0, "-c", 1024, "--temp", 0) as server:
        gpt = connect(openai, server.url)
        fields = {"messages": history, "tools": tools, "max_tokens": 60}
        asked = chat(gpt, True, tool_choice="required", parallel_tool_calls=False, **fields)
        (call,) = asked.choices[0].message.tool_calls
        assert asked.choices[0].finish_reason == "tool_calls"
        assert json.loads(call.function.arguments) == {"city": "Paris"}
        history.append(asked.choices[0].message.model_dump())
        result = "The temperature in Paris is 23 degrees."
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        answered = chat(gpt, False, tool_choice="none", **fields)
    assert "23" in answered.choices[0].message.content
