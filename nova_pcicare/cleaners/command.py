"""Cleans a device by running the operator's program."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import time
from typing import Any

from oslo_config import cfg

from nova_pcicare import errors, text
from nova_pcicare.cleaners import base
from nova_pcicare.conf import kinds
from nova_pcicare.hardware import disk_users, writer_lock

OUTPUT_LIMIT = 16 * 1024
_OPTION = "[pcicare] cleaner_command"
_MASS_STORAGE_CLASS = "01"
_POLL_INTERVAL = 0.02


class CommandCleaner(base.Cleaner):
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        super().__init__(conf)
        self._program = kinds.PerKind(conf, _configured)

    def supports(self, device: base.Device) -> bool:
        return bool(self._program(device).words)

    def plan(self, device: base.Device) -> base.Plan:
        return base.Plan("command", "unknown")

    def clean(self, job: base.Job) -> base.Report:
        return self._program(job.device).run(job)


class ProgramStep(base.Cleaner):
    """A program that runs before or after a device's cleaner."""

    def __init__(self, conf: cfg.ConfigOpts, program: Program) -> None:
        super().__init__(conf)
        self._program = program

    def supports(self, device: base.Device) -> bool:
        return True

    def clean(self, job: base.Job) -> base.Report:
        return self._program.run(job)


def _configured(options: Any) -> Program:
    typed = options.cleaner_command or ""
    return Program(typed, _OPTION, options.cleaner_command_timeout)


class Program:
    def __init__(self, typed: str, option: str, timeout: int) -> None:
        self.words = _parse(typed, option)
        self._option = option
        self._timeout = timeout

    def run(self, job: base.Job) -> base.Report:
        device = job.device
        is_storage = device.pci_class.startswith(_MASS_STORAGE_CLASS)
        if is_storage and (user := disk_users.host_user(device.address)):
            raise base.DeviceBusy(f"the host uses it: {user}")
        process = self._start(job)
        output = _Tail(process)
        try:
            self._await(process, output, job)
        except BaseException:
            _kill_group(process)
            raise
        finally:
            output.close()
        if process.returncode != 0:
            raise base.CleanFailed(
                f"{self.words[0]} ended with status {process.returncode}: "
                f"{output.last_words}"
            )
        return base.Report(method="command", level="unknown", output=output.text)

    def _start(self, job: base.Job) -> subprocess.Popen[bytes]:
        try:
            with writer_lock.writing(job.lock_path) as lock:
                # The lock is an empty file. As standard input it also survives
                # sudo, which closes every other descriptor.
                return subprocess.Popen(
                    [*self.words, job.device.address, job.device.provider_uuid],
                    stdin=lock,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[lock],
                    start_new_session=True,
                )
        except OSError as error:
            raise base.HostFault(
                "program",
                f"cannot run {self.words[0]}: {error.strerror}. Check {self._option}.",
            ) from error

    def _await(
        self, process: subprocess.Popen[bytes], output: _Tail, job: base.Job
    ) -> None:
        deadline = time.monotonic() + self._timeout
        # What a script left running in the background may be the erase itself.
        while process.poll() is None or (
            process.returncode == 0 and writer_lock.has_writer(job.lock_path)
        ):
            if job.stopping.is_set():
                raise base.Interrupted(f"{self.words[0]} was stopped")
            if time.monotonic() > deadline:
                raise base.CleanFailed(
                    f"{self.words[0]} was killed after {self._timeout} s "
                    f"({_OPTION}_timeout): {output.last_words}"
                )
            output.read(_POLL_INTERVAL)
        if process.returncode != 0:
            _kill_group(process)


class _Tail:
    """The end of a process's output, read without ever blocking on it."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        self._pipe = process.stdout
        self._kept = b""

    def read(self, timeout: float) -> None:
        # select() fails on descriptors past 1023, and eventlet removes poll().
        try:
            os.set_blocking(self._pipe.fileno(), False)
            chunk = _read_now(self._pipe.fileno())
        except BlockingIOError:
            chunk = b""
        self._kept = (self._kept + chunk)[-OUTPUT_LIMIT:]
        time.sleep(0 if chunk else timeout)

    def close(self) -> None:
        self.read(0)
        self._pipe.close()

    @property
    def text(self) -> str:
        return self._kept.decode(errors="replace")

    @property
    def last_words(self) -> str:
        return text.one_line(self.text.strip()[-500:]) or "no output"


def _read_now(descriptor: int) -> bytes:
    # Eventlet's os.read would wait for data; it leaves readv alone.
    buffer = bytearray(64 * 1024)
    return bytes(buffer[: os.readv(descriptor, [buffer])])


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    # A member that we may not signal, such as sudo's, keeps the writer lock.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    deadline = time.monotonic() + 1
    while process.poll() is None and time.monotonic() < deadline:
        time.sleep(_POLL_INTERVAL)


def _parse(command: str, option: str) -> list[str]:
    # A path with a space in it is one word, whether or not it was quoted.
    if os.path.isfile(command.strip()):
        words = [command.strip()]
    else:
        try:
            words = shlex.split(command)
        except ValueError as error:
            raise errors.SettingsError(
                option, f"cannot split {command!r}: {error}", "Fix the quoting"
            ) from error
    if not words:
        return []
    program = shutil.which(words[0])
    if program:
        return [os.path.abspath(program), *words[1:]]
    if os.path.isfile(words[0]):
        raise errors.SettingsError(
            option,
            f"{words[0]!r} is not executable",
            "Let nova's user execute it, as with chmod +x",
        )
    raise errors.SettingsError(
        option, f"there is no program {words[0]!r}", "Give its full path"
    )
