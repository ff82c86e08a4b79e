"""Images in the real templates of the models that see, from the public test data."""

import base64
import io
import json
import subprocess

import image_support
import pytest
import qwen_vision_models as qwen
import transformers
import vision_models as vision

WIDE, TALL = image_support.picture(70, 45), image_support.picture(30, 50)
TEMPLATES = {"gemma-3": "gemma3", "gemma-4": "gemma4-e2b", "qwen3.5": "qwen35", "qwen3.6": "qwen35"}
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks."}}]
CALL = {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": "{}"}}


def as_url(image):
    file = io.BytesIO()
    image.save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def says(role, *parts, image=as_url):
    content = [{"type": "text", "text": p} if isinstance(p, str) else image(p) for p in parts]
    return {"role": role, "content": content}


def conversation(image):
    return [
        says("user", "Compare ", WIDE, " with", TALL, image=image),
        says("assistant", "One is wider."),
        says("user", TALL, "And this?", image=image),
    ]


@pytest.fixture(scope="module", params=TEMPLATES)
def subject(request, shared_data, tmp_path_factory):
    name = TEMPLATES[request.param]
    maker = qwen if name in qwen.MODELS else vision
    folder = maker.save(name, maker.make(name), tmp_path_factory.mktemp(name))
    return name, folder, (shared_data / "chat-templates" / f"{request.param}.jinja").read_text()


def our_tokens(build, subject, **request):
    command = [build / "tests" / "chat_tokens", *subject[1:], json.dumps(request)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.split()))


def processor_of(name):
    if name not in qwen.MODELS:
        return vision.processor(name)
    return transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(**json.loads(json.dumps(qwen.MODELS[name][1]))),
        transformers.PreTrainedTokenizerFast(tokenizer_object=qwen.tokenizer()),
        transformers.Qwen3VLVideoProcessor(),
    )


def test_the_tokens_are_those_of_transformers(build, subject):
    name, _, template = subject
    theirs = processor_of(name).apply_chat_template(
        conversation(lambda image: {"type": "image", "image": image}),
        chat_template=template,
        add_generation_prompt=True,
        tokenize=True,
    )
    assert our_tokens(build, subject, messages=conversation(as_url)) == list(theirs[0])


def test_an_image_in_any_role_reaches_the_model(build, subject):
    processor = processor_of(subject[0])
    words = processor.tokenizer
    placeholder = processor.image_token_id if subject[0] != "gemma3" else words.image_token_id
    one = our_tokens(build, subject, messages=[says("user", WIDE)]).count(placeholder)
    messages = [
        says("system", "Mind this logo.", WIDE),
        says("user", "Spelled: <start_of_image><image_soft_token><|image|><|image_pad|>"),
        says("assistant", "I drew it.", WIDE),
        says("user", "Look again."),
        {"role": "assistant", "content": None, "tool_calls": [CALL]},
        says("tool", "The screen:", WIDE) | {"tool_call_id": CALL["id"]},
    ]
    tokens = our_tokens(build, subject, messages=messages, tools=TOOLS)
    assert tokens.count(placeholder) == 3 * one > 0
    text = words.decode(tokens)
    assert all(said in text for said in ("Mind this logo.", "I drew it.", "The screen:"))
    assert "base64" not in text
