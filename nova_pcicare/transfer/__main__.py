"""Takes orders and reports in lines of JSON, and ends when its input does."""

from __future__ import annotations

import json
import os
import queue
import sys
import threading
from typing import Any

from nova_pcicare.transfer import stream, tls, volumes

_NOBODY = 65534
_REPORT_SECONDS = 0.25

_orders: queue.Queue[Any] = queue.Queue()


def _report(**fields: Any) -> None:
    os.write(sys.stdout.fileno(), f"{json.dumps(fields)}\n".encode())


def _follow_orders() -> None:
    for line in sys.stdin:
        _orders.put(json.loads(line))
    os._exit(1)


def _keep_reporting(progress: stream.Progress) -> None:
    while not threading.Event().wait(_REPORT_SECONDS):
        _report(**vars(progress))


def _give_up_root() -> None:
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(_NOBODY)
        os.setuid(_NOBODY)


def _run(job: Any, progress: stream.Progress) -> None:
    parts = [volumes.of(**part) for part in job["volumes"]]
    is_source = "ports" in job
    identity = tls.Identity(is_source)
    if is_source:
        listener = tls.listen(job["host"], *job["ports"])
        _give_up_root()
        _report(certificate=identity.certificate, port=listener.getsockname()[1])
        stream.send(identity.accept(listener, _orders.get()["peer"]), parts, progress)
    else:
        connection = tls.connect(job["host"], job["port"])
        _give_up_root()
        _report(certificate=identity.certificate)
        stream.receive(identity.greet(connection, job["peer"]), parts, progress)


def main() -> None:
    progress = stream.Progress()
    threading.Thread(target=_follow_orders, daemon=True).start()
    threading.Thread(target=_keep_reporting, args=[progress], daemon=True).start()
    try:
        _run(_orders.get(), progress)
    except Exception as error:
        _report(error=str(error) or repr(error))
        os._exit(1)
    _report(**vars(progress), finished=True)
    os._exit(0)


if __name__ == "__main__":
    main()
