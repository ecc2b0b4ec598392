"""Speed of a migration's copy, beside nbdcopy and qemu-img convert over NBD with TLS.

Needs root for loop devices, and Debian's qemu-utils and libnbd-bin. Both ends run on
this machine, over loopback. The controllers are simulated. Our time includes the start
of both programs and the check, and the others' does not include their server's start.
"""

import argparse
from collections.abc import Callable, Iterator
import contextlib
import os
import pathlib
import socket
import statistics
import subprocess
import tempfile
import threading

import psutil
import tenacity

from testbed.simulator import copies
from testbed.simulator.simulated_nvme import MIB, SimulatedDrive
from tools.benchmarks.nvme import loop_device, seconds, tool, verdict

OURS = "nova-pcicare, checked"


@contextlib.contextmanager
def on_loop_device(directory: pathlib.Path, name: str, size: int) -> Iterator[tuple]:
    (directory := directory / f"{name}-disk").mkdir(exist_ok=True)
    with loop_device(directory, size) as device, contextlib.ExitStack() as stack:
        stack.callback(os.close, disk := os.open(device, os.O_RDWR | os.O_DIRECT))
        simulated = SimulatedDrive(serial=name, capacity=size)
        simulated.disk = lambda nsid: disk
        yield device, simulated


@contextlib.contextmanager
def nbd_server(device: str, keys: pathlib.Path) -> Iterator[int]:
    (keys / "keys.psk").write_text(f"qemu:{os.urandom(32).hex()}\n")
    with socket.create_server((copies.LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    credentials = f"tls-creds-psk,id=tls,endpoint=server,dir={keys}"
    options = f"-r -t -e 8 -f raw --cache=none -b {copies.LOOPBACK} -p {port}".split()
    command = ["qemu-nbd", "--object", credentials, "--tls-creds", "tls", *options]
    with subprocess.Popen([*command, device], stderr=subprocess.DEVNULL) as server:
        try:
            connect = tenacity.retry(
                wait=tenacity.wait_fixed(0.1), stop=tenacity.stop_after_delay(30)
            )(socket.create_connection)
            connect((copies.LOOPBACK, port)).close()
            yield port
        finally:
            server.terminate()


def standard_tools(port: int, keys: pathlib.Path, to: str) -> dict[str, Callable]:
    uri = f"nbds://qemu@{copies.LOOPBACK}:{port}?tls-psk-file={keys}/keys.psk"
    client = f"tls-creds-psk,id=tls,endpoint=client,dir={keys}"
    nbd = f"driver=nbd,host={copies.LOOPBACK},port={port},tls-creds=tls"
    convert = ("qemu-img", "convert", "-n", "-W", "-t", "none", "-O", "raw")
    return {
        "nbdcopy": tool("nbdcopy", "--flush", uri, to),
        "qemu-img convert": tool(*convert, "--object", client, "--image-opts", nbd, to),
    }


def peak_memory(work: Callable[[], object]) -> float:
    """Return the MiB that the programs of both ends have at most, together."""
    worker, peak = threading.Thread(target=work), 0
    worker.start()
    while worker.is_alive():
        with contextlib.suppress(psutil.Error):
            children = psutil.Process().children()
            ours = [one for one in children if "nova_pcicare.transfer" in one.cmdline()]
            peak = max(peak, sum(one.memory_info().rss for one in ours))
        worker.join(0.05)
    return peak / MIB


def measure(directory: pathlib.Path, size: int, written: float, rounds: int) -> tuple:
    """Return each contender's median seconds, and our memory."""
    with (
        on_loop_device(directory, "source", size) as (source, source_drive),
        on_loop_device(directory, "target", size) as (target, target_drive),
        nbd_server(source, directory) as port,
    ):
        with open(source, "r+b", buffering=0) as disk:
            noise = os.urandom(4 * MIB)
            for _ in range(int(size * written) // len(noise)):
                disk.write(noise)
            os.fsync(disk.fileno())
        contenders = standard_tools(port, directory, target)
        contenders[OURS] = lambda: copies.copy(source_drive, target_drive, directory)
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, work in contenders.items():
                tool("blkdiscard", "--force", target)()
                times[name].append(seconds(work))
                tool("cmp", source, target)()
        memory = peak_memory(contenders[OURS])
    print(f"{size // MIB} MiB, {written:.0%} written:")
    for name, found in times.items():
        rates = sorted(size / MIB / each for each in found)
        spread = f"{rates[0]:.0f}-{rates[-1]:.0f}"
        print(f"  {name:24}{statistics.median(rates):7.0f} MiB/s ({spread})")
    return {name: statistics.median(found) for name, found in times.items()}, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size-mib", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if os.geteuid():
        parser.error("run it as root, so that it can make loop devices")
    size = options.size_mib * MIB
    cases = {"small": (size, 1), "large": (10 * size, 1), "sparse": (10 * size, 0.1)}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        found = {
            label: measure(pathlib.Path(name), *case, options.rounds)
            for label, case in cases.items()
        }
    for label, (times, _) in found.items():
        ratio = min(times[name] for name in times if name != OURS) / times[OURS]
        verdict(f"{label}: ours / the faster", f"{ratio:.2f}", ">= 0.8", ratio >= 0.8)
    growth = found["large"][0][OURS] / found["small"][0][OURS]
    verdict("time at ten times the size", f"{growth:.1f}", "<= 11", growth <= 11)
    memory = max(memory for _, memory in found.values())
    verdict("memory of both ends", f"{memory:.0f} MiB", "< 256 MiB", memory < 256)


if __name__ == "__main__":
    main()
