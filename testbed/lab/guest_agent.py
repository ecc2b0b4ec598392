"""Runs inside a guest: one JSON line in for each command, one JSON line out."""

import json
import os
import signal
import subprocess
import time


def execute(argv: list[str], stdin: str, timeout: float) -> dict[str, object]:
    # Files rather than pipes, so that a daemon which inherits them blocks nothing.
    streams = [open(os.memfd_create("stream"), "w+b") for _ in range(3)]  # noqa: SIM115
    with streams[0] as source, streams[1] as out, streams[2] as err:
        source.write(stdin.encode())
        source.seek(0)
        try:
            process = subprocess.Popen(
                argv, stdin=source, stdout=out, stderr=err, start_new_session=True
            )
        except OSError as error:
            return {"status": 127, "stdout": "", "stderr": str(error)}
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            err.write(f"\nKilled after {timeout} s".encode())
            status = 124
        out.seek(0)
        err.seek(0)
        return {
            "status": status,
            "stdout": out.read().decode(errors="replace"),
            "stderr": err.read().decode(errors="replace"),
        }


def find_port() -> str:
    while True:
        for name in os.listdir("/dev"):
            if name.startswith("vport"):
                return f"/dev/{name}"
        time.sleep(0.05)


def main() -> None:
    port = os.open(find_port(), os.O_RDWR)
    with open(port, "rb") as requests, open(port, "wb", closefd=False) as replies:
        for line in requests:
            request = json.loads(line)
            reply = {"id": request.pop("id"), **execute(**request)}
            replies.write(json.dumps(reply).encode() + b"\n")
            replies.flush()


if __name__ == "__main__":
    main()
