"""The command, as someone at a terminal uses it."""

import json
import os
import pty
import re
import select
import signal
import termios
import time


class Terminal:
    """The command on a pseudo-terminal of its own."""

    def __init__(self, *command, env=None):
        self.pid, self.fd = pty.fork()
        if self.pid == 0:
            variables = os.environ | {"TERM": "xterm"} | (env or {})
            os.execve(command[0], [str(word) for word in command], variables)
        self.unread = b""

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def read_to(self, pattern):
        deadline = time.monotonic() + 120
        while not (found := re.search(pattern.encode(), self.unread)):
            assert time.monotonic() < deadline, self.unread
            if select.select([self.fd], [], [], 1)[0]:
                self.unread += os.read(self.fd, 4096)
        seen, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return seen.decode(errors="replace")

    def prompt(self):
        """Waits until the editor is reading keys."""
        seen = self.read_to(r"\?2004h[>.] ")
        deadline = time.monotonic() + 120
        # It shows the prompt before it takes the keys over from the terminal.
        while termios.tcgetattr(self.fd)[3] & termios.ICANON:
            assert time.monotonic() < deadline, seen
            time.sleep(0.01)
        return seen

    def exit_status(self):
        status = os.waitpid(self.pid, 0)[1]
        self.pid = 0
        return os.waitstatus_to_exitcode(status)

    def enter(self, *lines):
        """Types each line at a prompt, and gives all that was shown up to the next."""
        screen = ""
        for line in lines:
            self.type(f"{line}\r")
            screen += self.prompt().split("\x1b[?2004l", 1)[1]
        return screen

    def close(self):
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
            self.exit_status()
        os.close(self.fd)


def last_json(screen):
    return json.loads(re.findall(r'\{"text".*\}', screen)[-1])
