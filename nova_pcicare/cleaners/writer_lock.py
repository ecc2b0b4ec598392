"""The lock that a cleaner holds while it, or a child process, may write."""

from nova_pcicare.hardware.writer_lock import has_writer, is_held, path_for, writing

__all__ = ["has_writer", "is_held", "path_for", "writing"]
