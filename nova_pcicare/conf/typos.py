"""Finds settings that were meant for us, and that oslo.config would ignore."""

from __future__ import annotations

from collections.abc import Collection, Iterator
import difflib
import os
import re

from oslo_config import cfg
from oslo_privsep import priv_context

from nova_pcicare import errors, text
from nova_pcicare.conf import kinds

_MAIN, _PRIVSEP = "pcicare", "pcicare_privsep"
_BUILT_IN_CLEANERS = {"command", "nvme", "reset", ""}
_NEAR = 0.8


def refuse(conf: cfg.ConfigOpts, cleaners_loaded: bool = False) -> None:
    """Raise for the first. A misspelt ``observe_only`` must not erase anything."""
    for mistake in find(conf, cleaners_loaded):
        raise mistake


def find(conf: cfg.ConfigOpts, cleaners_loaded: bool) -> Iterator[errors.SettingsError]:
    known = {
        _MAIN: set(conf[_MAIN]),
        _PRIVSEP: {option.dest for option in priv_context.OPTS},
    }
    of_kinds = {section: set(conf[section]) for _, section in kinds.register(conf)}
    # Others' cleaners may keep options in our section, and only nova-compute loads
    # them. A controller can share its files.
    listed = {
        name.strip().lower()
        for section in (_MAIN, *of_kinds)
        for option in ("cleaners", "steps_before_clean", "steps_after_clean")
        for name in conf[section][option] or ()
        if "/" not in name
    }
    complete = cleaners_loaded or listed <= _BUILT_IN_CLEANERS
    for section, keys in _sections(conf):
        if section in of_kinds:
            for key in sorted(set(keys) - of_kinds[section]):
                yield _not_for_a_kind(section, key, of_kinds[section], known[_MAIN])
        elif re.match(f"{_MAIN} *:", section):
            yield errors.SettingsError(
                f"[{text.one_line(section)}]",
                "[pcicare] kinds does not list it, so its options would be ignored",
                "Add its name there, or remove the section",
            )
        elif section in known:
            for key in keys:
                guess = _closest(key, known[section])
                if key not in known[section] and (guess or complete):
                    yield _unknown_option(section, key, guess)
        elif section != "DEFAULT" and section not in conf:
            guess = _closest(section.removeprefix("nova").strip("_-. "), known)
            if guess or (_MAIN in section and not known[_MAIN].isdisjoint(keys)):
                yield errors.SettingsError(
                    f"[{text.one_line(section)}]",
                    "there is no such section, so its options would be ignored",
                    f"Name it [{guess or _MAIN}]",
                )
        if section in ("DEFAULT", "pci"):
            theirs = conf if section == "DEFAULT" or section not in conf else conf.pci
            for key in known[_MAIN].intersection(keys).difference(theirs):
                if key != "state_dir":  # A common name for a variable of one's own.
                    yield errors.SettingsError(
                        f"[{section}] {key}",
                        "it would be ignored there",
                        f"Move it to [{_MAIN}]",
                    )


def _unknown_option(section: str, key: str, guess: str | None) -> errors.SettingsError:
    return errors.SettingsError(
        f"[{section}] {text.one_line(key)}",
        "there is no such option",
        f"Write {guess} if you mean that" if guess else "Remove it",
    )


def _not_for_a_kind(
    section: str, key: str, allowed: Collection[str], host_wide: Collection[str]
) -> errors.SettingsError:
    if key not in host_wide:
        return _unknown_option(section, key, _closest(key, allowed))
    return errors.SettingsError(
        f"[{section}] {key}", "it applies to the whole host", f"Move it to [{_MAIN}]"
    )


def _closest(typed: str, names: Collection[str]) -> str | None:
    matches = difflib.get_close_matches(typed.strip().lower(), names, 1, _NEAR)
    return next(iter(matches), None)


def _sections(conf: cfg.ConfigOpts) -> Iterator[tuple[str, list[str]]]:
    # Oslo.config has no public list of the options that it read, or of its files.
    for sections in conf._namespace._normalized if conf._namespace else ():
        yield from ((name, list(options)) for name, options in sections.items())
    for section in (_MAIN, _PRIVSEP):
        prefix = f"OS_{section.upper()}__"
        names = [name for name in os.environ if name.startswith(prefix)]
        yield section, [name.removeprefix(prefix).lower() for name in names]
