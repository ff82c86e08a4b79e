"""The official OpenAI and Anthropic clients, told to check every reply against their own types."""

import anthropic
import openai

KEY = "open sesame"


def connect(kind, url, key=KEY):
    transport = kind.DefaultHttpxClient(trust_env=False)
    make = openai.OpenAI if kind is openai else anthropic.Anthropic
    return make(
        base_url=url + ("/v1" if kind is openai else ""),
        api_key=key,
        max_retries=0,
        http_client=transport,
        _strict_response_validation=True,
    )


def respond(gpt, streamed, **fields):
    fields = {"model": "tiny", "input": "Hi"} | fields
    if not streamed:
        return gpt.responses.create(**fields)
    with gpt.responses.stream(**fields) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert [item.id for item in done] == [item.id for item in response.output]
    for item in response.output:
        deltas = [e.delta for e in events if e.type.endswith(".delta") and e.item_id == item.id]
        whole = item.arguments if item.type == "function_call" else item.content[0].text
        assert "".join(deltas) == whole
    return response
