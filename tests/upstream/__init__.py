import tests.embedded  # noqa: F401
