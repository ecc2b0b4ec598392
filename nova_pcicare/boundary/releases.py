"""The supported releases of nova, and all that differs between them."""

SUPPORTED_RELEASES = range(32, 35)
SUPPORTED = f"nova {SUPPORTED_RELEASES[0]} to {SUPPORTED_RELEASES[-1]}"
