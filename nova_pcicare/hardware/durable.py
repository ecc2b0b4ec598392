"""Files that must outlast a power cut."""

import os
import pathlib


def replace(path: pathlib.Path, content: bytes) -> None:
    """Leave the old content or the new, readable by all, whenever the power goes."""
    draft = path.with_name(f"{path.name}.new")
    with draft.open("wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
