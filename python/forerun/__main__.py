"""Hands the process over to the compiled command."""

import os
import signal
import sys

from ._locate import find_executable


def main() -> None:
    # Python ignores these, and an ignored signal stays so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(find_executable(), ["forerun", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"forerun: {error}")


if __name__ == "__main__":
    main()
