"""Keeps text from drives, tenants and operators harmless where it is shown."""

MAX_LINE = 1000


def one_line(text: object) -> str:
    """Escape control characters, so that text can forge no log line or colour."""
    raw = str(text)
    if len(raw) > MAX_LINE:
        raw = raw[:MAX_LINE] + "..."
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1]
        for character in raw
    )
