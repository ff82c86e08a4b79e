"""Loads libforerun on first use, and carries values and errors across. Calls release the GIL."""

import ctypes as c
import functools
import itertools
import operator
import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from ._abi import FUNCTIONS, fr_error, fr_setting
from ._errors import BY_STATUS, ArgumentError, Error
from ._locate import find_library


@functools.cache
def library() -> c.CDLL:
    try:
        loaded = c.CDLL(find_library())
        for name, (result, *parameters) in FUNCTIONS.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, parameters
    except (OSError, AttributeError) as cause:
        raise Error(
            f"cannot load forerun's library: {cause}. In a checkout, run `make`. A wheel needs "
            "the system libraries that it was built with."
        ) from None
    return loaded


@functools.cache
def settings_table() -> dict[str, fr_setting]:
    rows = itertools.takewhile(bool, map(library().fr_setting_at, itertools.count()))
    return {row.contents.name.decode(): row.contents for row in rows}


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")


def exception(status: int, message: bytes) -> Error:
    return BY_STATUS.get(status, Error)(decode(message))


def catch_truncation() -> None:
    """Makes it a `FileError` if a model's file is truncated in the middle of a step, by handling
    SIGBUS for the whole process."""
    library().fr_catch_truncation()


def call(function: Any, *arguments: object) -> None:
    """Calls a function whose last parameter is an fr_error, and raises that."""
    error = fr_error()
    if status := function(*arguments, c.byref(error)):
        raise exception(status, error.message)


def create(owner: ExitStack, function: Any, free: Any, *arguments: object) -> int:
    """Calls a constructor. The object lives until `owner` closes."""
    handle = c.c_void_p()
    call(function, *arguments, c.byref(handle))
    owner.callback(free, handle)
    return handle.value or 0


def read(address: int, end: int, start: int = 0) -> str:
    return c.string_at(address + start, end - start).decode() if end > start else ""


def to_c(name: str, value: Any, kind: Any) -> Any:
    """Refuses what ctypes would silently wrap around, cut short, or take for an address."""
    try:
        if kind is c.c_char_p:
            data = value.encode() if isinstance(value, str) else memoryview(value).tobytes()
            if b"\0" in data:
                raise ArgumentError(f"{name} cannot hold a zero byte")
            return data
        if kind is c.c_float:
            return kind(value).value
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} cannot be of type {type(value).__name__}") from None
    if kind is not int and kind(number).value != number:
        raise ArgumentError(f"{name} is out of range: {number}")
    return number


def path_to_c(name: str, path: Any) -> bytes:
    known = isinstance(path, str | os.PathLike)
    return bytes(to_c(name, os.fsencode(path) if known else path, c.c_char_p))


def tokens_to_c(name: str, tokens: Iterable[Any]) -> "c.Array[c.c_int32]":
    ids = [to_c(name, token, c.c_int32) for token in tokens]
    return (c.c_int32 * len(ids))(*ids)
