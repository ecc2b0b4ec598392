"""One of our commands in a process of its own, on a pseudo-terminal."""

import contextlib
import fcntl
import io
import os
import pathlib
import struct
import subprocess
import sys
import termios

import fixtures


class Terminal(fixtures.Fixture):
    def __init__(self, program, *words):
        super().__init__()
        self._command = [pathlib.Path(sys.prefix, "bin", program), *words]

    def _setUp(self):
        ours, theirs = os.openpty()
        self.addCleanup(os.close, theirs)
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        os.set_blocking(ours, False)
        # Not os.fdopen, which eventlet replaces with a file whose reads wait.
        self._file, self._shown = io.FileIO(ours, "r+"), b""
        self.addCleanup(self._file.close)
        process = subprocess.Popen(
            self._command, stdin=theirs, stdout=theirs, stderr=theirs
        )
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)

    def read(self):
        """Return all that it has printed so far."""
        with contextlib.suppress(BlockingIOError):
            self._shown += self._file.read() or b""
        return self._shown.decode(errors="replace")

    def type(self, text):
        self._file.write(text.encode())
