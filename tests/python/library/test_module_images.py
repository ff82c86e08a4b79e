"""Images in the Python module, and the guide's programs."""

import io
import json
import re
import subprocess
from pathlib import Path

import forerun as fr
import pytest
from agent_support import user
from image_parts import ONE, TWO, image_url, picture, text, url
from PIL import Image

ROOT = Path(__file__).resolve().parents[3]
SHORT = {"max_tokens": 4, "temperature": 0}


@pytest.fixture(scope="module")
def model(seeing_model):
    with fr.Model(seeing_model, threads=1) as opened:
        yield opened


@pytest.fixture
def path(tmp_path):
    (tmp_path / "one.png").write_bytes(ONE)
    return tmp_path / "one.png"


def test_every_form_of_a_picture_gives_the_same_answer(model, path):
    def bits(prompt, **more):
        return model.generate(prompt, **SHORT, **more).logprobs

    assert model.info.sees
    wanted = bits([user([image_url(ONE), text("What?")])])
    assert bits("What?", images=TWO) != wanted
    pillow = Image.open(io.BytesIO(ONE))
    turned = pillow.transpose(Image.Transpose.ROTATE_90)
    turned.getexif()[0x112] = 6
    for image in (path, str(path), ONE, bytearray(ONE), url(ONE), pillow, turned):
        assert bits("What?", images=image) == bits("What?", images=iter([image])) == wanted
    assert bits("What?", images=io.BytesIO(ONE)) == wanted
    assert bits("What?", images=pillow.convert("CMYK")) == wanted
    assert bits([user(["What?"])], images=ONE) == wanted
    for image in (path, ONE, pillow):
        assert bits([user([image, "What?"])]) == wanted
        assert bits([user("What?") | {"images": [image]}]) == wanted
        assert bits([user([{"type": "image", "image": image}, text("What?")])]) == wanted


def test_a_chat_keeps_the_picture_and_not_its_path(model, path):
    chat = model.chat(**SHORT)
    first = chat.send("What?", images=path)
    path.unlink()
    assert chat.send("Why?").stats.cached_tokens >= first.stats.prompt_tokens - 1
    assert json.dumps(chat.messages).count(url(ONE)) == 1


def test_a_tool_may_return_a_picture(model):
    def look():
        return Image.new("RGB", (8, 8))

    chat = model.chat(tools=[look], max_rounds=1, parallel_tool_calls=False)
    chat.send("What?", tool_choice="required", max_tokens=400, temperature=0)
    assert [part["type"] for part in chat.messages[2]["content"]] == ["image_url"]


def test_a_photo_that_pillow_has_only_opened_goes_as_its_file(model):
    file = picture(1, form="JPEG")

    def sent(change):
        photo, chat = Image.open(io.BytesIO(file)), model.chat(**SHORT)
        change(photo)
        chat.send("What?", images=photo)
        photo.load()
        return chat.messages[0]["content"][0]["image_url"]["url"]

    assert sent(lambda _: None) == url(file, "image/jpeg")
    for change in (
        lambda photo: photo.paste(0, (0, 0, 9, 9)),
        lambda photo: photo.draft("L", (8, 8)),
        lambda photo: photo.getexif().update({0x112: 3}),
    ):
        assert sent(change).startswith("data:image/png")


def test_refusals(model, scripted_model, path):
    with pytest.raises(fr.ArgumentError, match="opens no file"):
        model.generate([user("Hi") | {"images": [str(path)]}])
    with pytest.raises(fr.NotFoundError, match=r"none\.png"):
        model.generate("Hi", images=path.parent / "none.png")
    with pytest.raises(fr.MalformedError, match="image 2"):
        model.generate("Hi", images=[ONE, ONE[:-200]])
    with pytest.raises(fr.ArgumentError, match="images needs the chat template"):
        model.generate("Hi", images=ONE, raw=True)
    with pytest.raises(TypeError, match="not int"):
        model.generate("Hi", images=[3])
    with fr.Model(scripted_model, threads=1) as blind:
        assert not blind.info.sees
        with pytest.raises(fr.UnsupportedError, match="cannot see images, since"):
            blind.generate("Hi", images=ONE)


def test_the_guides_c_program_runs(build, seeing_model, tmp_path):
    (source,) = re.findall(r"```c\n(.*?)```", (ROOT / "docs/guide/images.md").read_text(), re.S)
    program, lib = tmp_path / "look", build.absolute()
    flags = [f"-I{ROOT}/include", f"-L{lib}", "-lforerun", f"-Wl,-rpath,{lib}", "-o", program]
    subprocess.run(
        ["cc", "-Wall", "-Werror", "-xc", "-", *flags], input=source.encode(), check=True
    )
    subprocess.run([program, seeing_model], input=ONE, check=True, capture_output=True)
    cut = subprocess.run([program, seeing_model], input=ONE[:-200], capture_output=True)
    assert cut.returncode == 1 and b"truncated" in cut.stdout
