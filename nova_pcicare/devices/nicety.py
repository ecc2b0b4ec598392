"""Work that only informs: a metric, a trait, a notification, a tenant's event.

Whatever goes wrong in it is a warning, and never holds up a drive or a server.
"""

from __future__ import annotations

from types import TracebackType

from oslo_log import log as logging

from nova_pcicare import errors, text

LOG = logging.getLogger(__name__)


class Nicety:
    """A context that swallows errors, and logs each kind once until it has worked."""

    def __init__(self, task: str) -> None:
        self._task = task
        self._failure: type[BaseException] | None = None

    @property
    def failing(self) -> bool:
        return self._failure is not None

    def __enter__(self) -> None:
        pass

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        if error is not None and not isinstance(error, Exception):
            return False
        if error is not None and kind is not self._failure:
            expected = isinstance(error, (OSError, errors.PciCareError))
            LOG.warning(
                "Cannot %s, which holds up no device: %s",
                self._task,
                text.one_line(error),
                exc_info=None if expected else error,
            )
        self._failure = kind
        return True
