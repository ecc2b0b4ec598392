"""The named operations on a drive: all that the privileged side will do.

Callers give numbers, never a command or a path, and get no tenant's data back. Only
``send`` lets any leave the drive, for the holder of the key that ``admit`` names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
import contextlib
import ipaddress
import pathlib
import struct
import threading
from typing import Any, TypeVar, cast

from nova_pcicare import errors
from nova_pcicare.hardware import writer_lock
from nova_pcicare.hardware.nvme import features, pages, port
from nova_pcicare.privsep import signatures
from nova_pcicare.privsep.nvme import blocks, lasting_state, retries, transfer
from nova_pcicare.privsep.nvme.commands import field, get_log

TOKEN_BYTES = 16
#: What ``sample`` finds in a block.
MARKED, BLANK, OTHER = range(3)
#: These can bind a drive to the ``nvme`` driver.
SHOWING_DISKS = ("bind", "open", "show_disks")

_IDENTIFY, _MANAGE, _ATTACH = 0x06, 0x0D, 0x15
_FORMAT, _SECURITY_RECEIVE, _SANITIZE = 0x80, 0x82, 0x84
_MANAGE_SECONDS = 600

_Method = TypeVar("_Method", bound=Callable[..., Any])
_NEEDS_LOCK: dict[str, bool] = {}


def _reads(method: _Method) -> _Method:
    _NEEDS_LOCK[method.__name__] = False
    return method


def _writes(method: _Method) -> _Method:
    _NEEDS_LOCK[method.__name__] = True
    return method


class Operations:
    def __init__(self, link: port.Port) -> None:
        self._port = cast(port.Port, retries.RetryingPort(link))
        self._turn = threading.Lock()
        self._latest = ""
        self._identity: pages.Controller | None = None
        self._writer_lock = -1
        self._transfer: transfer.Transfer | None = None

    def run(self, name: str, arguments: Sequence[Any], lock: pathlib.Path) -> Any:
        if name not in _NEEDS_LOCK:
            raise errors.CleanFailed(f"{name!r} is not an operation on a drive.")
        # Callers do not queue, so a hung drive ties up only one thread.
        if not self._turn.acquire(timeout=0.5):
            raise errors.DeviceBusy(f"The drive is still busy with {self._latest}.")
        try:
            self._latest = name
            with contextlib.ExitStack() as stack:
                if _NEEDS_LOCK[name]:
                    self._writer_lock = stack.enter_context(writer_lock.writing(lock))
                return getattr(self, name)(*arguments)
        except OSError as error:
            errors.raise_if_not_permitted(error)
            raise errors.CleanFailed(f"The drive failed {name}: {error}.") from error
        finally:
            self._turn.release()

    @_reads
    def binding(self) -> tuple[str, str]:
        return self._port.binding()

    @_writes
    def bind(self, driver: str, override: str) -> None:
        self._port.close()
        self._port.bind(driver, override)

    @_writes
    def open(self) -> None:
        self._port.close()
        self._identity = None
        self._port.open()

    @_writes
    def show_disks(self) -> None:
        """Leave it on the ``nvme`` driver with its disks there, and hold nothing."""
        try:
            self.open()
            self._port.await_disks(pages.namespace_ids(self.namespace_list(True)))
        finally:
            self._port.close()

    @_reads
    def close(self) -> None:
        self._port.close()

    @_reads
    def claim(self) -> None:
        self._port.claim(pages.namespace_ids(self.namespace_list(True)))

    @_reads
    def relative(self) -> str | None:
        return self._port.relative()

    @_reads
    def controller(self) -> bytes:
        return self._identify(0x01)

    @_reads
    def namespace_list(self, attached: bool) -> bytes:
        controller = self._controller()
        if controller.can_list_namespaces:
            return self._identify(0x02 if attached else 0x10)
        found = filter(self._is_active, range(1, controller.nn + 1))
        page = b"".join(struct.pack("<I", nsid) for nsid in found)
        return page.ljust(pages.IDENTIFY_BYTES, b"\0")

    @_reads
    def namespace(self, nsid: int, attached: bool) -> bytes:
        return self._identify(0x00 if attached else 0x11, nsid)

    @_reads
    def namespaces(self, wanted: Sequence[tuple[int, bool]]) -> list[bytes]:
        """As ``namespace`` for each, since a call costs more than a command."""
        return [self.namespace(nsid, attached) for nsid, attached in wanted]

    @_reads
    def namespace_descriptors(self, nsid: int) -> bytes:
        return self._identify(0x03, nsid)

    @_reads
    def controllers_of(self, nsid: int) -> bytes:
        return self._identify(0x12, nsid)

    @_reads
    def secondary_controllers(self) -> bytes:
        # The list starts at the command's controller ID, which therefore stays 0.
        return self._identify(0x15)

    @_reads
    def health_log(self) -> bytes:
        return self._log("the SMART log", 0x02)

    @_reads
    def sanitize_log(self) -> bytes:
        return self._log("the sanitize log", 0x81)

    @_reads
    def ocp_log(self) -> bytes:
        command = get_log("OCP's health log", 0xC0, uuid_index=self._ocp_index())
        return self._port.admin(command).data

    @_reads
    def firmware_log(self) -> bytes:
        return self._log("its firmware slots", 0x03)

    @_reads
    def lockdown_log(self, contents: int, scope: int) -> bytes:
        specific = field(contents, 2) << 4 | field(scope, 4)
        return self._log("the lockdown log", 0x14, specific)

    @_reads
    def boot_partition(self, partition: int) -> tuple[bytes, str]:
        return lasting_state.boot_partition(self._port, self._controller(), partition)

    @_reads
    def features(
        self, queries: Sequence[Sequence[int]]
    ) -> list[tuple[int | None, bytes]]:
        """Each query is a feature, what to select, a namespace and a sensor."""
        index = self._ocp_index()
        return [lasting_state.get_feature(self._port, one, index) for one in queries]

    @_reads
    def reservation_report(self, nsid: int) -> bytes:
        return lasting_state.reservation_report(self._claimed(), nsid)

    @_reads
    def security_discovery(self) -> bytes:
        dwords = (0x01 << 24 | 0x0001 << 8, 2048)  # TCG, Level 0 Discovery.
        return self._port.admin(
            port.Command("TCG discovery", _SECURITY_RECEIVE, 0, dwords, bytes(2048))
        ).data

    @_reads
    def signature(self, nsid: int) -> str | None:
        target = self._blocks(nsid)
        return signatures.find(target.read_bytes, target.namespace.size_bytes)

    @_reads
    def digest(self, nsid: int) -> str:
        target = self._blocks(nsid)
        return signatures.digest(target.read_bytes, target.namespace.size_bytes)

    @_reads
    def sample(self, nsid: int, lbas: Sequence[int], token: bytes) -> list[int]:
        target = self._blocks(nsid, token)
        found = []
        for lba in lbas:
            for data, metadata in target.read(lba):
                if token in data + metadata:
                    found.append(MARKED)
                else:
                    found.append(BLANK if target.is_blank(data, metadata) else OTHER)
        return found

    @_reads
    def find_data(
        self, nsid: int, first: int, count: int, token: bytes | None
    ) -> int | None:
        return self._blocks(nsid, token).find_data(first, count, token)

    @_writes
    def mark(self, nsid: int, lbas: Sequence[int], token: bytes) -> None:
        target = self._blocks(nsid, token)
        for lba in lbas:
            target.fill(lba, 1, token + struct.pack("<QQ", nsid, field(lba, 64)))
        target.flush()

    @_writes
    def zero(self, nsid: int, first: int, count: int, offload: bool) -> None:
        target = self._blocks(nsid)
        target.zero(first, count, offload)
        if first + count == target.namespace.blocks:
            target.flush()

    @_writes
    def pattern(self, nsid: int, first: int, count: int, token: bytes) -> None:
        """Put the token in every block."""
        target = self._blocks(nsid, token)
        target.write_pattern(first, count, token)
        if first + count == target.namespace.blocks:
            target.flush()

    @_writes
    def sanitize(self, action: int) -> None:
        dword = field(action, 3)
        if action == pages.SanitizeAction.OVERWRITE:
            dword |= 1 << 4  # One pass: 0 would mean sixteen.
        self._change("Sanitize", _SANITIZE, 0, dword)

    @_writes
    def format(
        self, nsid: int, flbas: int, protection: int, erase: int, seconds: float
    ) -> None:
        dword = (
            field(flbas, 7) & 0x1F
            | field(protection, 4) << 5
            | field(erase, 2) << 9
            | flbas >> 5 << 12
        )
        self._change("Format NVM", _FORMAT, nsid, dword, seconds=seconds)

    @_writes
    def create(self, size: int, flbas: int, protection: int, shared: bool) -> int:
        page = bytearray(pages.IDENTIFY_BYTES)
        struct.pack_into("<QQ", page, 0, field(size, 64), size)
        page[26], page[29] = field(flbas, 7), field(protection, 4)
        page[30] = bool(shared)
        return self._change("to create a namespace", _MANAGE, 0, 0, bytes(page))

    @_writes
    def delete(self, nsid: int) -> None:
        self._change(f"to delete namespace {nsid}", _MANAGE, nsid, 1)

    @_writes
    def attach(self, nsid: int, attached: bool) -> None:
        self.attach_to(nsid, self._controller().controller_id, attached)

    @_writes
    def attach_to(self, nsid: int, controller: int, attached: bool) -> None:
        name = f"to {'attach' if attached else 'detach'} namespace {nsid}"
        listed = struct.pack("<HH", 1, field(controller, 16))
        page = listed.ljust(pages.IDENTIFY_BYTES, b"\0")
        self._change(name, _ATTACH, nsid, int(not attached), page)

    @_writes
    def set_feature(
        self, place: Sequence[int], value: int, data: bytes, save: bool
    ) -> None:
        """The place is a feature, a namespace and a sensor."""
        # On another drive these numbers mean whatever its vendor chose.
        if place[0] in features.OCP_IDS and not pages.is_ocp_log(self.ocp_log()):
            raise errors.CleanFailed("That feature is OCP's, and the drive is not.")
        link, index = self._claimed(), self._ocp_index()
        lasting_state.set_feature(link, place, value, data, save, index)

    @_writes
    def lift_write_protection(self, nsid: int) -> None:
        lasting_state.lift_write_protection(self._claimed(), nsid)

    @_writes
    def clear_reservations(self, nsid: int) -> None:
        lasting_state.clear_reservations(self._claimed(), nsid)

    @_writes
    def select_firmware(self, slot: int) -> None:
        lasting_state.select_firmware(self._claimed(), slot)

    @_writes
    def select_boot_partition(self, partition: int) -> None:
        lasting_state.select_boot_partition(self._claimed(), partition)

    @_writes
    def lockdown(
        self, out_of_band: bool, scope: int, target: int, prohibit: bool
    ) -> None:
        lasting_state.lockdown(self._claimed(), out_of_band, scope, target, prohibit)

    @_writes
    def clear_memory(self) -> list[str]:
        self._port.close()
        return self._port.clear_memory()

    @_writes
    def send(self, nsids: Sequence[int], host: str, ports: Sequence[int]) -> None:
        """Listen on one of that range of ports, to send these namespaces once."""
        first, last = (_port_number(port) for port in ports)
        self._begin_transfer({"ports": (first, last)}, host, nsids, writes=False)

    @_reads
    def admit(self, certificate: str) -> None:
        self._current_transfer().order({"peer": certificate})

    @_writes
    def receive(self, nsids: Sequence[int], host: str, port: int, peer: str) -> None:
        job = {"port": _port_number(port), "peer": peer}
        self._begin_transfer(job, host, nsids, writes=True)

    @_reads
    def transfer_state(self) -> dict[str, Any]:
        return self._current_transfer().state()

    @_reads
    def end_transfer(self) -> None:
        if self._transfer:
            ending, self._transfer = self._transfer, None
            ending.end()

    def _begin_transfer(
        self, job: dict[str, Any], host: str, nsids: Sequence[int], writes: bool
    ) -> None:
        self.end_transfer()
        targets = [self._blocks(nsid) for nsid in nsids]
        job["host"] = str(ipaddress.ip_address(host))
        self._transfer = transfer.Transfer(job, targets, self._writer_lock, writes)

    def _current_transfer(self) -> transfer.Transfer:
        if self._transfer is None:
            raise errors.HostFault(
                "privsep", "The privileged daemon restarted during the copy."
            )
        return self._transfer

    def _claimed(self) -> port.Port:
        """Whatever the caller checked, nothing changes under the host."""
        self.claim()
        return self._port

    def _change(
        self,
        name: str,
        opcode: int,
        nsid: int,
        dword: int,
        data: bytes = b"",
        seconds: float = _MANAGE_SECONDS,
    ) -> int:
        command = port.Command(
            name, opcode, field(nsid, 32), (dword,), data, timeout_seconds=seconds
        )
        result = self._claimed().admin(command).result
        if opcode in (_MANAGE, _ATTACH):
            self.claim()
        return result

    def _controller(self) -> pages.Controller:
        """Return what it said when opened, for the fields that do not change."""
        if self._identity is None:
            self._identity = pages.Controller.decode(self.controller())
        return self._identity

    def _ocp_index(self) -> int:
        """Return the UUID index that selects OCP's meaning of a vendor's number."""
        with contextlib.suppress(port.CommandFailed):
            if self._controller().has_uuid_list:
                return pages.ocp_uuid_index(self._identify(0x17))
        return 0

    def _is_active(self, nsid: int) -> bool:
        try:
            return pages.is_active(self.namespace(nsid, True))
        except port.CommandFailed as error:
            if error.status != port.Status.INVALID_NAMESPACE:
                raise
            return False

    def _blocks(self, nsid: int, token: bytes | None = None) -> blocks.Blocks:
        # A short token would let a caller read data by guessing it.
        if token is not None and len(token) != TOKEN_BYTES:
            raise errors.CleanFailed(f"A marker's token must have {TOKEN_BYTES} bytes.")
        self.claim()
        namespace = pages.Namespace.decode(nsid, self.namespace(nsid, True))
        return blocks.Blocks(self._port, self._controller(), namespace)

    def _identify(self, kind: int, nsid: int = 0) -> bytes:
        command = port.Command(
            f"Identify {kind:#04x}",
            _IDENTIFY,
            field(nsid, 32),
            (kind,),
            bytes(pages.IDENTIFY_BYTES),
        )
        return self._port.admin(command).data

    def _log(self, name: str, page: int, specific: int = 0) -> bytes:
        return self._port.admin(get_log(name, page, specific)).data


def _port_number(port: int) -> int:
    if port not in range(1024, 1 << 16):
        raise errors.CleanFailed(f"{port!r} is not a port from 1024 to 65535.")
    return port
