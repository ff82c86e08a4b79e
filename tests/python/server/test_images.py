"""Images in every API, through the official clients."""

import http.server
import json
import shutil
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import ollama
import openai
import pytest
from agent_support import CHAT, MESSAGES, RESPONSES, assistant, user
from client_support import connect
from image_parts import ONE, TWO, b64, black_png, image_url, picture, text, url
from image_support import saved
from PIL import Image
from safetensors.numpy import load_file, save_file
from server_support import TOOLS, http_bytes, serving

BUDGET_MIB = 400
SHORT = {"temperature": 0, "max_tokens": 4}
OPTIONS = {"temperature": 0, "num_predict": 4}
ENCODED = "forerun:images_encoded_total"


@pytest.fixture(scope="module")
def server(build, seeing_model, tmp_path_factory):
    flags = ["-v", "-c", 8192, "--memory-mib", BUDGET_MIB, "-np", 2]
    with serving(
        build, seeing_model, *flags, "--slot-save-path", tmp_path_factory.mktemp("slots")
    ) as running:
        yield running
    assert b64(ONE)[100:130] not in "".join(running.log)


@pytest.fixture
def gpt(server):
    return connect(openai, server.url)


@pytest.fixture
def claude(server):
    return connect(anthropic, server.url)


@pytest.fixture
def llama(server):
    return ollama.Client(server.url, trust_env=False)


def block(data, label="image/png"):
    return {"type": "image", "source": {"type": "base64", "media_type": label, "data": b64(data)}}


def input_image(data, label="image/png"):
    return {"type": "input_image", "image_url": url(data, label)}


def chat(server, *messages, **fields):
    return server.post(CHAT, {"messages": messages, "logprobs": True} | SHORT | fields)


def bits(reply):
    return [entry["logprob"] for entry in reply["choices"][0]["logprobs"]["content"]]


def assert_same_prompt(server, messages, ask):
    """The cache has all of a prompt but its last token only if its images are the same too."""
    size = chat(server, *messages)["usage"]["prompt_tokens"]
    before = server.metrics()
    ask()
    after = server.metrics()
    names = ("llamacpp:prompt_tokens_cached_total", "llamacpp:prompt_tokens_total", ENCODED)
    assert [after[name] - before[name] for name in names] == [size - 1, 1, 0]
    return size


def test_the_answer_depends_on_the_picture_and_not_on_its_spelling(server):
    one = bits(chat(server, user([image_url(ONE), text("What?")])))
    assert bits(chat(server, user([image_url(TWO), text("What?")]))) != one
    spellings = [
        {"type": "image_url", "image_url": url(ONE)},
        {"type": "image_url", "image_url": {"url": b64(ONE), "detail": "low"}},
        {"type": "image", "mimeType": "image/png", "data": b64(ONE)},
    ]
    for part in spellings:
        assert bits(chat(server, user([part, text("What?")]), cache_prompt=False)) == one
    assert bits(chat(server, user("What?") | {"images": [b64(ONE)]})) == one
    refusal = server.post(CHAT, {"messages": [user("What?") | {"images": b64(ONE)}]}, 400)
    assert "images must be an array" in refusal["error"]["message"]


def test_every_api_shows_the_model_the_same(server, gpt, claude, llama):
    messages = [user([text("Is"), image_url(ONE), text("like"), image_url(TWO)])]
    blocks = [user([text("Is"), block(ONE), text("like"), block(TWO)])]
    words = [{"type": "input_text", "text": word} for word in ("Is", "like")]
    items = [user([words[0], input_image(ONE), words[1], input_image(TWO)])]
    tagged = user("Is[img-1]like[img]") | {"images": [TWO, ONE]}
    for ask in (
        lambda: list(
            gpt.chat.completions.create(model="m", messages=messages, stream=True, **SHORT)
        ),
        lambda: gpt.responses.create(model="m", input=items, max_output_tokens=16),
        lambda: claude.messages.create(model="m", messages=blocks, max_tokens=4),
        lambda: llama.chat("m", [tagged], options=OPTIONS),
        lambda: llama.generate("m", "Is[img]like[img]", images=[ONE, TWO], options=OPTIONS),
    ):
        size = assert_same_prompt(server, messages, ask)
    assert claude.messages.count_tokens(model="m", messages=blocks).input_tokens == size


def test_ollamas_images_come_first_and_other_tags_stay_text(server, llama):
    said = "[img-7] [img-] [img"
    messages = [user([image_url(ONE), image_url(TWO), text(said)])]
    ask = lambda: llama.generate("m", said, images=[ONE, TWO], options=OPTIONS)  # noqa: E731
    assert_same_prompt(server, messages, ask)
    ask = lambda: llama.generate("m", images=[ONE], options=OPTIONS)  # noqa: E731
    assert_same_prompt(server, [user([image_url(ONE)])], ask)


def test_a_context_says_that_it_has_lost_its_images(server, llama):
    first = llama.generate("m", "What?", images=[ONE], options=OPTIONS)
    body = {"prompt": "Why?", "context": first.context, "stream": False, "options": OPTIONS}
    assert "earlier images are left out" in server.post("/api/generate", body)["warnings"][0]
    assert "/api/chat" in server.post("/api/generate", body | {"images": [b64(ONE)]}, 400)["error"]


def test_truncation_drops_whole_messages(server):
    messages = [user("x " * 20), assistant("Yes"), user("What?") | {"images": [b64(ONE)]}]
    body = {"messages": messages, "stream": False, "truncate": True}
    reply = server.post("/api/chat", body | {"options": OPTIONS | {"num_ctx": 16}})
    assert reply["warnings"] == ["the oldest messages are left out, as truncate allows"]
    alone = chat(server, user([image_url(ONE), text("What?")]))
    assert reply["prompt_eval_count"] == alone["usage"]["prompt_tokens"]


def test_a_tools_result_may_be_an_image(server, gpt, claude):
    function = {"name": "shoot", "arguments": "{}"}
    calls = [{"id": "c", "type": "function", "function": function}]

    def history(data):
        result = {"role": "tool", "tool_call_id": "c", "content": [text("Here"), image_url(data)]}
        return [user("Look"), assistant("") | {"tool_calls": calls}, result]

    assert bits(chat(server, *history(ONE))) != bits(chat(server, *history(TWO)))
    blocks = [
        user("Look"),
        assistant([{"type": "tool_use", "id": "c", "name": "shoot", "input": {}}]),
        user([{"type": "tool_result", "tool_use_id": "c", "content": [text("Here"), block(ONE)]}]),
    ]
    output = [{"type": "input_text", "text": "Here"}, input_image(ONE)]
    items = [
        user("Look"),
        {"type": "function_call", "call_id": "c"} | function,
        {"type": "function_call_output", "call_id": "c", "output": output},
    ]
    for ask in (
        lambda: claude.messages.create(model="m", messages=blocks, max_tokens=4),
        lambda: gpt.responses.create(model="m", input=items, max_output_tokens=16),
    ):
        assert_same_prompt(server, history(ONE), ask)


def test_a_stored_response_keeps_its_image(server, gpt):
    asked = {"model": "m", "max_output_tokens": 16, "extra_body": {"grammar": 'root ::= "Yes"'}}
    first = gpt.responses.create(input=[user([input_image(TWO)])], **asked)
    messages = [user([image_url(TWO)]), assistant("Yes"), user("Sure?")]
    ask = lambda: gpt.responses.create(input="Sure?", previous_response_id=first.id, **asked)  # noqa: E731
    assert_same_prompt(server, messages, ask)


def test_the_server_says_that_the_model_sees(server, llama):
    assert server.get("/props")["modalities"]["vision"] is True
    assert "multimodal" in server.get("/v1/models")["models"][0]["capabilities"]
    assert "vision" in llama.show("m").capabilities


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("data", "label", "words"),
    [
        (ONE[:-200], "image/png", "image 2.*(cut short|truncated)"),
        (picture(3, (64, 64), "JPEG")[:-900], "image/jpeg", "image 2.*(cut short|truncated)"),
        (ONE, "image/jpeg", "image 2.*(?i:jpeg.*png|png.*jpeg)"),
        (b"<html>Not found</html>", "image/png", "image 2"),
        (black_png(12000), "image/png", "image 2.*12000"),
    ],
    ids=["cut PNG", "cut JPEG", "mislabelled", "no image", "enormous"],
)
def test_a_bad_image_is_named_before_any_stream(gpt, claude, llama, data, label, words, stream):
    same = {"model": "m", "stream": stream}
    with pytest.raises(openai.BadRequestError, match=words):
        content = [image_url(ONE), image_url(data, label)]
        gpt.chat.completions.create(messages=[user(content)], **same)
    with pytest.raises(openai.BadRequestError, match=words):
        gpt.responses.create(input=[user([input_image(ONE), input_image(data, label)])], **same)
    with pytest.raises(anthropic.BadRequestError, match=words) as refusal:
        content = [block(ONE), block(data, label)]
        claude.messages.create(messages=[user(content)], max_tokens=4, **same)
    assert refusal.value.body["error"]["type"] == "invalid_request_error"
    if data != ONE:  # Ollama's have no label
        with pytest.raises(ollama.ResponseError, match=words) as refusal:
            list(llama.chat(messages=[user("Hi") | {"images": [ONE, data]}], **same))
        assert refusal.value.status_code == 400


def test_nothing_is_fetched_or_opened(server, tmp_path):
    class Host(http.server.HTTPServer):
        visits = 0

        def verify_request(self, *_):
            self.visits += 1

    (tmp_path / "one.png").write_bytes(ONE)
    with Host(("127.0.0.1", 0), None) as host:
        threading.Thread(target=host.serve_forever, args=[0.01]).start()
        try:
            address = f"http://127.0.0.1:{host.server_port}/one.png"
            for link in (address, f"file://{tmp_path}/one.png", f"{tmp_path}/one.png"):
                part = {"type": "image_url", "image_url": {"url": link}}
                for path, message in (
                    (CHAT, user([part])),
                    (MESSAGES, user([{"type": "image", "source": {"type": "url", "url": link}}])),
                    ("/api/chat", user("Hi") | {"images": [link]}),
                ):
                    refusal = server.post(path, {"messages": [message]}, 400)
                    assert "fetches no URL and opens no file" in json.dumps(refusal)
                assert "fetches no URL" in chat(server, user([part]), tools=TOOLS)["warnings"][0]
        finally:
            host.shutdown()
    assert host.visits == 0


@pytest.mark.parametrize(("data", "kind"), [(b"<svg/>", "svg+xml"), (b"\xff\x0a" * 9, "jxl")])
def test_an_agent_goes_on_past_what_cannot_be_read(server, data, kind):
    drawing = {"type": "input_image", "image_url": url(data, f"image/{kind}")}
    items = [user([drawing, {"type": "input_image", "file_id": "f"}]), assistant("Hm"), user("So?")]
    reply = server.post(RESPONSES, {"input": items, "max_output_tokens": 16})
    assert ["PNG" in reply["warnings"][0], "no file" in reply["warnings"][1]] == [True, True]


def test_a_slot_is_saved_and_erased_with_its_images(server):
    def is_cached(data):
        usage = chat(server, user([text("Slot"), image_url(data), text("What?")]), id_slot=1)[
            "usage"
        ]
        return usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1

    first, second = picture(4), picture(5)
    assert [*map(is_cached, (first, second, first, second))] == [False, False, True, True]
    assert b64(second)[100:130] not in json.dumps(server.get("/slots"))
    server.post("/slots/1?action=save", {"filename": "s"})
    server.post("/slots/1?action=erase", None)
    server.post("/slots/1?action=restore", {"filename": "s"})
    assert [is_cached(second), is_cached(first)] == [True, False]


def test_a_client_may_leave_while_its_images_are_encoded(server):
    content = [image_url(picture(seed)) for seed in range(100, 130)]
    body = {"messages": [user(content)], "stream": True, "ignore_eos": True}
    with server.connect(http_bytes(CHAT, body)) as client:
        assert client.recv(12) == b"HTTP/1.1 200"
    server.wait_until_idle()


def test_large_requests_fit_and_many_stay_within_the_budget(server, build):
    """Thirty screenshots of 1 MB each, and then several such requests at once."""
    content = [block(picture(seed, (640, 540))) for seed in range(30)]
    body = json.dumps({"messages": [user(content)], "max_tokens": 1}).encode()
    assert len(body) > 39 << 20
    assert server.post(MESSAGES, body)["usage"]["output_tokens"] == 1

    def status(_):
        try:
            return server.request("POST", MESSAGES, body)[0]
        except ConnectionError:  # refused before it was sent whole
            return 429

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(status, range(8))) <= {200, 429}
    server.post(MESSAGES, body)
    peak = Path(f"/proc/{server.process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    assert int(peak) >> 10 < BUDGET_MIB or b"__asan_init" in (build / "forerun").read_bytes()


def assert_is_read(server, file, **fields):
    """Only its header is large, so it is found damaged, but not before its memory is set aside."""
    body = {"messages": [user([image_url(file, "")])]} | fields
    assert "its pixels" in server.post(CHAT, body, 400)["error"]["message"]


def test_a_large_webp_is_checked_in_little_memory(server):
    file = picture(1, form="WEBP")
    assert_is_read(server, file[:26] + struct.pack("<HH", 8192, 8192) + file[30:])


@pytest.mark.parametrize(("several", "colour"), [(False, "4:2:2"), (True, "4:4:4")])
def test_eight_gib_have_room_for_a_large_photo(build, seeing_model, tmp_path, several, colour):
    """Even if the context could use all of the memory."""
    model = shutil.copytree(seeing_model, tmp_path / "m")
    config = json.loads((model / "config.json").read_text())
    config["text_config"] |= {"max_position_embeddings": 1 << 24, "num_hidden_layers": 4}
    tensors = load_file(model / "model.safetensors")
    for name in list(tensors):
        for old, new in (0, 2), (1, 3):
            copy = name.replace(f"text_model.layers.{old}.", f"text_model.layers.{new}.")
            tensors[copy] = tensors[name]
    save_file(tensors, model / "model.safetensors")
    (model / "config.json").write_text(json.dumps(config))
    file = saved(Image.new("RGB", (8, 8)), "JPEG", progressive=True, subsampling=colour)
    file = file.replace(b"\x08\0\x08\0\x08\3", struct.pack(">BHHB", 8, 6048, 8064, 3))
    flags = ["--models-dir", tmp_path, "-c", 4096] if several else ["-m", model]
    with serving(build, None, "--memory-mib", 8 << 10, *flags) as server:
        assert_is_read(server, file, model="m")
