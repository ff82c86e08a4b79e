"""Run open language models on this machine."""

from ._locate import find_executable

__all__ = ["find_executable"]
