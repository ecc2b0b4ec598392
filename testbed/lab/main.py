"""A real OpenStack cloud with emulated compute nodes. See docs/contribute/lab.md."""

import argparse
import ctypes
import os
import signal
import subprocess
import sys

from testbed.lab import cloud, debian, layout, software, suite, tempest_runs
from testbed.lab.nodes import NODES, node, second_node
from testbed.lab.processes import LabError

CLONE_NEWNET = 0x40000000
HOW_TO_USE = f"""
Point the openstack client at it from a shell in its network namespace:

    {" ".join(cloud.IN_NAMESPACE)} bash
    . {cloud.OPENRC}
    openstack server create --flavor drive-a --image {cloud.IMAGE} --nic none --wait one

Logs are in {layout.LOGS}."""


def _enter_namespace() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    with open(f"/run/netns/{layout.NAMESPACE}") as namespace:
        if libc.setns(namespace.fileno(), CLONE_NEWNET):
            raise LabError(f"setns: {os.strerror(ctypes.get_errno())}")


def _start(*, stock: bool = False, iommu: bool = True) -> None:
    cloud.stop()
    try:
        cloud.create_namespace()
        _enter_namespace()
        cloud.start(stock=stock, iommu=iommu)
    except BaseException:
        cloud.stop()
        raise


def _require_up() -> None:
    if not cloud.is_up():
        raise LabError("The lab is down. Run `tools/lab up` first.")


def up(arguments: argparse.Namespace) -> int:
    with debian.exclusive("lab"):
        if cloud.is_up():
            raise LabError("The lab is already up. Run `tools/lab down` first.")
        software.install()
        _start(stock=arguments.stock, iommu=not arguments.no_iommu)
        if arguments.second_node:
            cloud.add_second_node()
    return status(arguments)


def reinstall(arguments: argparse.Namespace) -> int:
    with debian.exclusive("lab"):
        _require_up()
        software.install_plugin()
        _enter_namespace()
        cloud.restart_nova()
    return status(arguments)


def down(arguments: argparse.Namespace) -> int:
    cloud.stop()
    print("The lab is down.")
    return 0


def status(arguments: argparse.Namespace) -> int:
    running = {daemon.name: bool(daemon.pid) for daemon in cloud.daemons()}
    if not any(running.values()):
        print("The lab is down.")
        return 1
    running["nova-compute"] = node.compute_is_running()
    if second_node.guest.qemu.pid:
        running[second_node.host] = second_node.compute_is_running()
    for name, alive in running.items():
        print(f"{name:16}{'running' if alive else 'stopped'}")
    print(HOW_TO_USE)
    return 0 if cloud.is_up() and all(running.values()) else 1


def run(arguments: argparse.Namespace) -> int:
    guest = NODES[arguments.node - 1].guest
    if not guest.qemu.pid:
        raise LabError("The node is off. Run `tools/lab up` first.")
    path = f"PATH={layout.ENVIRONMENT['PATH']}"
    result = guest.run(["env", path, *arguments.argv], check=False, timeout=600)
    sys.stdout.write(result.stdout)
    sys.stderr.write(result.stderr)
    return result.returncode


def test(arguments: argparse.Namespace) -> int:
    standalone, on_cloud = suite.find_modules(arguments.modules)
    with debian.exclusive("lab"):
        borrowed = cloud.is_up()
        if not borrowed:
            software.install()
        if any(name.startswith(suite.ON_REAL_STORAGE) for name in on_cloud):
            software.install_storage()
        if any(name.startswith(suite.WITH_TEMPEST) for name in on_cloud):
            tempest_runs.install()
        with suite.Lanes() as lanes:
            lanes.start(standalone)
            try:
                if on_cloud and not borrowed:
                    _start()
                lanes.start(on_cloud, launcher=cloud.IN_NAMESPACE)
                return lanes.report()
            except LabError as error:
                print(error, file=sys.stderr)
                return lanes.report(other_failures=1)
            finally:
                if not borrowed:
                    cloud.stop()


def tempest(arguments: argparse.Namespace) -> int:
    with debian.exclusive("lab"):
        _require_up()
        tempest_runs.install()
        _enter_namespace()
        return tempest_runs.run_server_tests(arguments.regex)


def main() -> int:
    parser = argparse.ArgumentParser("tools/lab", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(command.__name__, help=summary)
        subparser.set_defaults(command=command)
        return subparser

    starting = add(up, "install what is missing and start a new cloud")
    starting.add_argument("--stock", action="store_true", help="leave the plugin off")
    starting.add_argument("--no-iommu", action="store_true", help="spawns will fail")
    starting.add_argument("--second-node", action="store_true", help="start node_2")
    add(reinstall, "restart nova everywhere with a new wheel of this checkout")
    add(down, "stop everything")
    add(status, "show what is running and how to reach it")
    running = add(run, "run a command on a node, as root")
    running.add_argument("--node", type=int, choices=(1, 2), default=1)
    running.add_argument("argv", nargs=argparse.REMAINDER)
    add(
        test, "run tests/lab, starting and stopping the cloud if it is down"
    ).add_argument(
        "modules",
        nargs="*",
        help="parts of module names, or MODULE.CLASS[.METHOD]; all modules by default",
    )
    add(tempest, "run tempest's own tests, and compare with stock nova").add_argument(
        "regex",
        nargs="?",
        default=tempest_runs.SERVER_TESTS,
        help="which tests to run; by default, the compute API's tests of servers",
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return arguments.command(arguments)
    except (LabError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
