"""Remembers how each node is described in placement and in nova's database."""

from collections.abc import Container

from nova_pcicare.ironic.nodes import Description


class Descriptions:
    """A description is None when its parts may come from different times."""

    def __init__(self) -> None:
        self._audited: dict[str, Description | None] = {}
        self._updating: dict[str, Description | None] = {}
        self._published: dict[str, Description | None] = {}

    def of(self, node: str) -> Description | None:
        return self._published.get(node)

    def audit(self, node: str, description: Description) -> None:
        """Nova reads capabilities only in an audit, and traits in every update."""
        self._audited[node] = description

    def begin_update(self, node: str, description: Description) -> bool:
        """Return whether the update leaves the description as it is known to be."""
        whole = self._audited.get(node, description) == description
        self._updating[node] = description if whole else None
        return whole and self._published.get(node, description) == description

    def end_update(self, node: str, succeeded: bool) -> None:
        if node in self._updating:
            sent = self._updating.pop(node)
            self._published[node] = sent if succeeded or sent == self.of(node) else None

    def forget(self, node: str) -> None:
        self._published[node] = None

    def keep_only(self, known: Container[str]) -> None:
        for table in self._audited, self._published:
            for node in [node for node in list(table) if node not in known]:
                table.pop(node, None)
