"""Progress, on its way from the library to a caller's function."""

import sys

from typing_extensions import Self

from ._options import Progress

_DRAFTER_NOTICE = "drafter: "


def show_progress(what: str, done: int, total: int) -> None:
    what = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in what)  # a stranger's name
    if sys.stderr and what.startswith(_DRAFTER_NOTICE):
        print(f"forerun: {what}", file=sys.stderr, flush=True)
    elif sys.stderr and sys.stderr.isatty():
        line = f"{what}: {100 * done // total}%" if done < total else ""
        print(f"\r{line}\033[K", end="", file=sys.stderr, flush=True)


class Reporter:
    """An exception cannot pass through C. So it cancels the call, and leaves the `with` block in
    place of that call's own."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress
        self._failure: BaseException | None = None

    def __call__(self, what: str, done: int, total: int) -> bool:
        try:
            if self._progress and not self._failure:
                self._progress(what, done, total)
        except BaseException as error:
            self._failure = error
        return not self._failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and self._failure:
            raise self._failure from None
