"""Takes a build's marks off a node that it will not be deployed on."""

from collections.abc import Callable
import dataclasses
import threading
import time
from typing import Any

from keystoneauth1 import exceptions as keystone_errors
from openstack import exceptions as sdk_errors
from oslo_log import log as logging

from nova_pcicare import text
from nova_pcicare.ironic.reader import NoAnswer, Reader

LOG = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Attachments:
    node: str
    instance: str
    ports: tuple[str, ...] = ()


class NodeCleanup:
    def __init__(self, connection: Callable[[], Any], reader: Reader) -> None:
        self._connection = connection
        self._reader = reader
        self._pending: set[Attachments] = set()
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def remove(self, attachments: Attachments, patience: float, pause: float) -> bool:
        """Return whether they are gone. If not, ``retry`` goes on trying."""
        deadline = time.monotonic() + patience
        while not self._try(attachments):
            if time.monotonic() >= deadline or self._stopping.wait(pause):
                LOG.warning(
                    "Node %s is still marked with instance %s, and stays reserved. "
                    "The mark will be removed when Ironic allows it.",
                    attachments.node,
                    attachments.instance,
                )
                self._pending.add(attachments)
                return False
        return True

    def retry(self) -> None:
        for attachments in self._pending.copy():
            if self._try(attachments):
                self._pending.discard(attachments)

    def _try(self, attachments: Attachments) -> bool:
        try:
            node = self._reader.node(attachments.node)
            if node is None:
                return True
            ours = node.instance == attachments.instance
            if node.locked and (ours or attachments.ports):
                return False
            self._clear(attachments, ours)
        except (
            NoAnswer,
            sdk_errors.SDKException,
            keystone_errors.ClientException,
        ) as error:
            LOG.debug(
                "Node %s is not cleared: %s", attachments.node, text.one_line(error)
            )
            return False
        return True

    def _clear(self, attachments: Attachments, ours: bool) -> None:
        ironic = self._connection()
        for port in attachments.ports:
            ironic.detach_vif_from_node(attachments.node, port)
        # Whatever else is on a node with another's instance is not ours to remove.
        if ours:
            for target in ironic.volume_targets(node=attachments.node):
                ironic.delete_volume_target(target.id)
            patch = [
                {"op": "remove", "path": "/instance_uuid"},
                {"op": "add", "path": "/instance_info", "value": {}},
            ]
            ironic.patch_node(attachments.node, patch, retry_on_conflict=False)
