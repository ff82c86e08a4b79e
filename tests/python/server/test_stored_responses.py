"""previous_response_id, item references and the routes of stored responses."""

import openai
import pytest
from agent_support import RESPONSES, rendered, typed_events, user
from client_support import connect, respond
from server_support import WEATHER, says, serving, wait_for

TOOLS = [{"type": "function", "strict": False, **WEATHER}]
BRIEF = {"max_output_tokens": 2, "extra_body": says("greeting")}
both_ways = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture(scope="module")
def server(build, scripted_model):
    with serving(build, scripted_model, "-c", 2048) as running:
        yield running


@pytest.fixture(scope="module")
def gpt(server):
    return connect(openai, server.url)


@pytest.fixture
def small(build, scripted_model):
    """Two keys' clients, which have one MiB between them."""
    flags = ["--api-key", "ada,bob", "--response-store-mib", 1]
    with serving(build, scripted_model, *flags) as running:
        yield connect(openai, running.url, "ada"), connect(openai, running.url, "bob")


def as_input(response):
    return [
        item.model_dump(mode="json", exclude_unset=True, warnings=False) for item in response.output
    ]


def prompt_of(server, **body):
    return rendered(server, RESPONSES, body)[0]


def is_stored(gpt, response):
    try:
        return gpt.responses.retrieve(response.id).id == response.id
    except openai.NotFoundError:
        return False


def ballast(kib, letter="a"):
    """An item that takes room in the store, and none in the prompt."""
    return {"type": "reasoning", "summary": [], "encrypted_content": letter * (kib << 10)}


@both_ways
def test_a_chain_is_its_history_sent_in_full(server, gpt, streamed):
    turns = [
        ("Hi \0 ø", {"extra_body": says("thought"), "instructions": "Be terse."}),
        ([user("Weather?")], {"extra_body": says("calls"), "tools": TOOLS}),
        (None, {"extra_body": says("stray byte"), "top_logprobs": 2}),
        ("Go on", BRIEF),
        ("Again", {"extra_body": says("calls"), "tools": TOOLS, "max_output_tokens": 6}),
        ("Thanks", {"extra_body": {"seed": 1}, "max_output_tokens": 9, "instructions": "Be kind."}),
    ]
    history, last = [], None
    for given, fields in turns:
        given = given or [
            {"type": "function_call_output", "call_id": call.call_id, "output": "Rain"}
            for call in last.output
        ]
        history += [user(given)] if isinstance(given, str) else given
        link = {"input": given, "previous_response_id": last and last.id}
        shown = {key: fields[key] for key in ("tools", "instructions") if key in fields}
        prompt = prompt_of(server, **link, **shown)
        assert prompt == prompt_of(server, input=history, **shown)
        assert ("Be terse." in prompt) == (last is None)
        assert ("Call these" in prompt) == ("tools" in fields)

        response = respond(gpt, streamed, **link, **fields)
        in_full = respond(gpt, False, input=history, store=False, **fields)
        assert response.output_text == in_full.output_text
        counted = gpt.responses.input_tokens.count(**link, **shown).input_tokens
        assert counted == response.usage.input_tokens == in_full.usage.input_tokens
        assert response.previous_response_id == link["previous_response_id"]

        history += as_input(response)
        last = response
    assert all(text in prompt for text in ("Let me see.", "Oslø by sea", "Rain", "Hello there,"))


def test_branches_do_not_see_each_other(server, gpt):
    root = respond(gpt, False, input="root", **BRIEF)
    ends = [respond(gpt, False, input=w, previous_response_id=root.id, **BRIEF) for w in "XY"]
    left, right = (prompt_of(server, input="z", previous_response_id=end.id) for end in ends)
    assert "root" in left and "X" in left and left.replace("X", "Y") == right
    assert prompt_of(server, previous_response_id=root.id).endswith("Hello there,")


def test_item_references(server, gpt):
    first = respond(gpt, True, extra_body=says("thought"))
    (question,) = gpt.responses.input_items.list(first.id)
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    assert len(references) == 2
    wanted = prompt_of(server, input="Ok", previous_response_id=first.id)
    assert prompt_of(server, input=[{"id": question.id}, *references, user("Ok")]) == wanted

    second = respond(gpt, False, input=[user("Hi"), *references], **BRIEF)
    gpt.responses.delete(first.id)
    assert "Let me see." in prompt_of(server, input="Ok", previous_response_id=second.id)
    stem = second.output[0].id.removesuffix("0")
    for wrong in (first.output[0].id, stem, stem + "1", stem + "in9", stem + "9" * 30, "", "x"):
        with pytest.raises(openai.NotFoundError, match=rf"input\[1\]: Item with id '{wrong}' not"):
            respond(gpt, False, input=[user("Hi"), {"type": "item_reference", "id": wrong}])


@both_ways
def test_store_false_is_obeyed(gpt, streamed):
    first = respond(gpt, streamed, **BRIEF)
    second = respond(gpt, streamed, store=False, previous_response_id=first.id, **BRIEF)
    assert (first.store, second.store) == (True, False)
    assert (is_stored(gpt, first), is_stored(gpt, second)) == (True, False)
    with pytest.raises(openai.BadRequestError, match=f"id '{second.id}' not found") as refusal:
        respond(gpt, streamed, previous_response_id=second.id)
    assert refusal.value.code == "previous_response_not_found"
    assert refusal.value.param == "previous_response_id"
    with pytest.raises(openai.NotFoundError):
        respond(gpt, streamed, input=[{"id": second.output[0].id}])


def test_retrieving_and_deleting(server, gpt):
    first = server.post(RESPONSES, {"input": "secret", "max_output_tokens": 3, "top_logprobs": 1})
    path = f"{RESPONSES}/{first['id']}"
    assert server.get(path) == server.get(path.removeprefix("/v1")) == first
    second = respond(gpt, False, previous_response_id=first["id"], **BRIEF)
    assert server.request("GET", f"{path}?stream=true")[0] == 400
    assert server.request("DELETE", f"{path}/input_items")[0] == 404
    assert server.request("POST", path, {})[2]["Allow"] == "GET, DELETE"
    deleted = {"id": first["id"], "object": "response", "deleted": True}
    assert server.request("DELETE", path)[:2] == (200, deleted)
    for method, rest in (("GET", ""), ("DELETE", ""), ("GET", "/input_items")):
        assert server.request(method, path + rest)[0] == 404
    assert "secret" in prompt_of(server, input="a", previous_response_id=second.id)


def test_input_items_come_in_pages(server, gpt):
    first = respond(gpt, False, input="one", **BRIEF)
    twins = [user(text) | {"id": "a b&ø"} for text in ("two", "three")]
    given = [*twins, {"role": "assistant", "content": "four"}, user("five")]
    second = respond(gpt, False, input=given, previous_response_id=first.id, **BRIEF)
    texts = ["one", "Hello there,", "two", "three", "four", "five"]
    items = list(gpt.responses.input_items.list(second.id, limit=1, order="asc"))
    assert [item.content[0].text for item in items] == texts
    assert [item.id for item in items[1:3]] == [first.output[0].id, "a b&ø"]
    assert list(gpt.responses.input_items.list(second.id, limit=4)) == items[::-1]
    for query in ("limit=0", "limit=101", "limit=x", "order=up", "after=none"):
        status, reply, _ = server.request("GET", f"{RESPONSES}/{second.id}/input_items?{query}")
        assert status == 400 and query.split("=")[0] in reply["error"]["message"]


def test_a_stream_that_its_client_left_is_stored_as_cancelled(server):
    body = {"input": "Hi", "stream": True, "logit_bias": {"97": 99}, "top_logprobs": 20}
    with server.open("POST", RESPONSES, body) as stream:
        events = typed_events(stream)
        path = f"{RESPONSES}/{next(events)['response']['id']}"
        item = next(event for event in events if "delta" in event)["item_id"]
    wait_for(lambda: server.request("GET", path)[0] == 200)
    assert server.get(path)["status"] in ("cancelled", "incomplete")  # it may have ended first
    assert "assistant\na" in prompt_of(server, input=[user("Hi"), {"id": item}, user("Oh")])


def test_keys_are_apart(small):
    ada, bob = small
    own = respond(ada, False, **BRIEF)
    for attempt in (
        lambda name: respond(bob, False, previous_response_id=f"resp_{name}"),
        lambda name: bob.responses.input_tokens.count(previous_response_id=f"resp_{name}"),
        lambda name: respond(bob, False, input=[{"id": f"msg_{name}_0"}]),
        lambda name: bob.responses.retrieve(f"resp_{name}"),
        lambda name: bob.responses.input_items.list(f"resp_{name}"),
        lambda name: bob.responses.delete(f"resp_{name}"),
    ):
        refusals = set()
        for name in (own.id.removeprefix("resp_"), "0" * 32):
            with pytest.raises(openai.APIStatusError, match="not found") as refusal:
                attempt(name)
            refusals.add(str(refusal.value).replace(name, ""))
        assert len(refusals) == 1

    flood = [respond(bob, False, input=[ballast(200, c), user("a")], **BRIEF) for c in "abcdef"]
    assert [is_stored(bob, response) for response in flood] == [False] + [True] * 5
    assert is_stored(ada, own)


def test_a_long_chain_outlives_its_first_links(small):
    """Each link repeats 100 KiB of metadata, and the whole history is 600 KiB."""
    chain, notes = [], {"notes": "a" * (100 << 10)}
    for letter in "abcdefghijkl":
        link = {"previous_response_id": chain[-1].id} if chain else {}
        given = [ballast(50, letter), user(letter)]
        chain.append(respond(small[0], False, input=given, metadata=notes, **link, **BRIEF))
    assert not is_stored(small[0], chain[0])
    items = small[0].responses.input_items.list(chain[-1].id, limit=100, order="asc").data
    assert "".join(item.content[0].text for item in items[1::3]) == "abcdefghijkl"

    link = {"previous_response_id": chain[-1].id}
    last = respond(small[0], True, input=[ballast(500), user("m")], **link, **BRIEF)
    assert last.store is False and "is not stored" in last.warnings[-1]
    assert not is_stored(small[0], last) and is_stored(small[0], chain[-1])


def test_a_repeated_history_is_held_once(small):
    given = [ballast(400), user("a")]
    responses = [respond(small[1], False, input=given, **BRIEF) for _ in range(5)]
    assert all(is_stored(small[1], response) for response in responses)


def test_shared_keys_share_responses(build, scripted_model):
    with serving(build, scripted_model, "--api-key", "ada,bob", "--keys-share") as server:
        response = respond(connect(openai, server.url, "ada"), False, **BRIEF)
        assert is_stored(connect(openai, server.url, "bob"), response)


@pytest.mark.parametrize("flags", [["--isolate"], ["--response-store-mib", 0]])
def test_storing_can_be_off(build, scripted_model, flags):
    with serving(build, scripted_model, *flags) as server:
        gpt = connect(openai, server.url)
        response = respond(gpt, False, store=True, **BRIEF)
        assert response.store is False and flags[0] in response.warnings[0]
        with pytest.raises(openai.BadRequestError, match=flags[0]):
            respond(gpt, False, previous_response_id=response.id)
