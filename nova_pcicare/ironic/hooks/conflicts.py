"""Tells a lost race for a node from Ironic's other errors."""

from collections.abc import Iterator
from typing import Any

from openstack import exceptions as sdk_errors

from nova_pcicare.ironic import nodes

# Ironic gives no error codes, and answers 409 for duplicates too.
_CONFLICTS = {
    "is locked by host": nodes.LOCKED,
    "is associated with instance": nodes.TAKEN,
    "state transition is in progress": "was changing state",
}


def may_be_the_node(error: BaseException) -> bool:
    """Whether Ironic answered as it does for a node in the wrong state, or gone."""
    return any(answer.status_code in (400, 404, 409) for answer in _answers(error))


def cause(error: BaseException) -> str | None:
    """What Ironic's own words say of the node, which may have moved on since."""
    for answer in _answers(error):
        for words, meaning in _CONFLICTS.items():
            if answer.status_code == 409 and words in str(answer):
                return meaning
    return None


def _answers(error: BaseException | None) -> Iterator[Any]:
    """Nova raises errors of its own while it handles the SDK's."""
    while error:
        if isinstance(error, sdk_errors.HttpException):
            yield error
        error = error.__context__
