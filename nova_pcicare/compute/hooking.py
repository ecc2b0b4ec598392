"""Wraps a method of one live nova object, leaving its class as it is."""

from collections.abc import Callable
import functools
from typing import Any


def wrap(target: object, name: str, hook: Callable[..., Any]) -> None:
    """Call ``hook(original, ...)`` in place of ``target.name(...)``."""
    original = getattr(target, name)

    # A plain function, because nova deep-copies some of these objects.
    @functools.wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    setattr(target, name, hooked)
