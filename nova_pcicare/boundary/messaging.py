"""The requests that a controller sends to a service, and how they are answered.

Both travel as JSON text, so that neither side's serialiser builds objects from them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
import inspect
import json
from typing import Any

import oslo_messaging

from nova_pcicare import errors, text

TOPIC = NAMESPACE = "pcicare"
#: A later 1.x only adds operations, arguments and fields.
VERSION = "1.0"
MAX_REQUEST = 64 << 10
MAX_ANSWER = 8 << 20

#: A function that takes and returns what JSON can hold.
Operation = Callable[..., Any]


class Endpoint:
    target = oslo_messaging.Target(namespace=NAMESPACE, version=VERSION)

    def __init__(self, operations: Mapping[str, Operation]) -> None:
        self._operations = operations

    def request(self, context: Any, operation: str, arguments: str) -> str:
        try:
            answer = json.dumps({"result": self._run(operation, arguments)})
            if len(answer) > MAX_ANSWER:
                raise errors.PciCareError(
                    f"The answer is over {MAX_ANSWER} bytes. Ask for less."
                )
        except errors.PciCareError as error:
            return json.dumps({"error": text.one_line(error), "code": error.code})
        return answer

    def _run(self, name: str, arguments: str) -> Any:
        if len(arguments) > MAX_REQUEST:
            raise errors.PciCareError(f"The request is over {MAX_REQUEST} bytes.")
        try:
            operation = self._operations[name]
            bound = inspect.signature(operation).bind(**json.loads(arguments))
        except (KeyError, TypeError, ValueError):
            raise errors.Unsupported(
                f"Its nova-pcicare cannot read the request '{name}'. Upgrade it."
            ) from None
        return operation(*bound.args, **bound.kwargs)
