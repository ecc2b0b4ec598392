from testbed.embedded import shortcuts


def load_tests(loader, tests, pattern):
    tests.addTests(loader.discover(__path__[0], pattern))
    shortcuts.take()
    return tests
