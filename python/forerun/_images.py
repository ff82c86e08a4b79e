"""From paths, bytes and Pillow's images to the parts of a message that the library takes."""

import ctypes as c
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from . import _abi
from ._errors import ArgumentError, Error, FileError, LimitError, NotFoundError
from ._library import call, library, read
from ._options import Images, Message

_MOST_BYTES = 48 << 20  # whose base64 is as large as a request may be
_ORIENTATION = 0x0112
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")

Part = dict[str, Any]


def is_pillows(value: object) -> bool:
    return hasattr(value, "getexif")


def _is_image(value: object) -> bool:
    is_plain = isinstance(value, os.PathLike | bytes | bytearray | memoryview)
    return is_plain or hasattr(value, "read") or is_pillows(value)


@contextmanager
def _named(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise type(error)(f"{name}: {error}") from None


def _read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_MOST_BYTES + 1)
    except FileNotFoundError as error:
        raise NotFoundError(error.strerror) from None
    except OSError as error:
        raise FileError(error.strerror) from None


def _unread_jpeg(image: Any) -> bytes | None:
    """The file of a photo that has only been opened. As a PNG it could pass the limit."""
    from PIL import Image

    if image.format not in ("JPEG", "MPO") or not image.tile or not image.fp or image.tell():
        return None
    image.fp.seek(0)
    data: bytes = image.fp.read(_MOST_BYTES + 1)
    stored = Image.open(io.BytesIO(data))
    was, now = (
        (each.size, each.mode, each.getexif().get(_ORIENTATION)) for each in (stored, image)
    )
    return data if was == now else None


def _as_png(image: Any) -> bytes:
    from PIL import ImageOps

    upright = ImageOps.exif_transpose(image)
    if upright.mode not in _PNG_MODES:
        upright = upright.convert("RGBA" if upright.has_transparency_data else "RGB")
    file = io.BytesIO()
    upright.save(file, "PNG", compress_level=1, icc_profile=None)
    return file.getvalue()


def _url_of(data: bytes) -> str:
    if len(data) > _MOST_BYTES:
        raise LimitError(f"the image is larger than {_MOST_BYTES >> 20} MiB")
    lib, url = library(), _abi.fr_text()
    call(lib.fr_image_url, data, len(data), c.byref(url))
    try:
        return read(url.data, url.size)
    finally:
        lib.fr_text_free(c.byref(url))


def _part(url: str) -> Part:
    return {"type": "image_url", "image_url": {"url": url}}


def _read_image(image: object) -> Part:
    if isinstance(image, bytes | bytearray | memoryview):
        return _part(_url_of(bytes(image)))
    if is_pillows(image):
        return _part(_url_of(_unread_jpeg(image) or _as_png(image)))
    if isinstance(image, io.TextIOBase):
        raise TypeError('an image\'s file must be opened with "rb"')
    if hasattr(image, "read"):
        return _part(_url_of(image.read(_MOST_BYTES + 1)))
    if not isinstance(image, str | os.PathLike):
        kind = type(image).__name__
        raise TypeError(f"an image is a path, bytes, a file or a Pillow image, not {kind}")
    if isinstance(image, str) and image.startswith(("data:", "http://", "https://")):
        return _part(image)  # the library takes the first, and explains why not the others
    with _named(os.fsdecode(image)[:200]):
        return _part(_url_of(_read_file(image)))


def _each(images: object) -> Iterable[object]:
    if images is None:
        return ()
    is_one = isinstance(images, str) or _is_image(images)
    return images if isinstance(images, Iterable) and not is_one else [images]


def read_images(images: Images) -> list[Part]:
    parts = []
    for number, image in enumerate(_each(images), 1):
        with _named(f"image {number}"):
            parts.append(_read_image(image))
    return parts


def _read_in_message(image: object) -> Part:
    """Messages often come from a program's users, so a string in one never names a file."""
    if not isinstance(image, str):
        return _read_image(image)
    if "." in image and ":" not in image:
        raise ArgumentError(
            f"a string in a message opens no file; give pathlib.Path({image[:200]!r}) instead"
        )
    return _part(image)


def _read_part(part: object) -> object:
    if _is_image(part):
        return _read_image(part)
    if isinstance(part, Mapping) and part.get("type") == "image":  # as transformers spells it
        for key in ("image", "path", "url"):
            if key in part:
                return _read_in_message(part[key])
    return part


def _wrap_texts(parts: Iterable[object]) -> list[object]:
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def _put_first(images: list[Part], message: Message) -> Message:
    content = message.get("content") or []
    rest = _wrap_texts(content if isinstance(content, list) else [content])
    return {**message, "content": [*images, *rest]}


def read_message(message: Any) -> Any:
    """The same in OpenAI's form. What is malformed is left for the library to name."""
    if not isinstance(message, Mapping):
        return message
    own = dict(message)
    listed = [_read_in_message(image) for image in _each(own.pop("images", None))]
    if isinstance(own.get("content"), list | tuple):
        parts = [_read_part(part) for part in own["content"]]
        own["content"] = _wrap_texts(parts) if has_images({"content": parts}) else parts
    return _put_first(listed, own) if listed else own


def has_images(message: object) -> bool:
    content = message.get("content") if isinstance(message, Mapping) else None
    parts = content if isinstance(content, list) else ()
    return any(isinstance(part, Mapping) and part.get("type") == "image_url" for part in parts)


def with_images(messages: list[Any], images: list[Part]) -> list[Any]:
    """Puts them before the text of the user's last message."""
    if not images:
        return messages
    for i, message in reversed(list(enumerate(messages))):
        if isinstance(message, Mapping) and message.get("role") == "user":
            return [*messages[:i], _put_first(images, message), *messages[i + 1 :]]
    raise ArgumentError("images go with a user's message, and the prompt has none")
