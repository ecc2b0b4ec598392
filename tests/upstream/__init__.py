import testbed.embedded  # noqa: F401
