"""Adds what is new to the list of the public surface. It never removes a line.

With --check, it prints what is missing from the list and changes nothing.
"""

import sys
import warnings

HEAD = """\
# Each of these keeps working in every release; test_public_surface.py holds us to it.
# 'python -m tools.public_surface' adds what is new. Delete a line only together with
# a release note that gives the upgrade step.
"""


def main():
    warnings.simplefilter("ignore")
    from testbed import public_surface

    listed = public_surface.listed()
    new = sorted(public_surface.found() - listed)
    print(*new, sep="\n", end="\n" if new else "")
    if "--check" in sys.argv:
        return "Run 'python -m tools.public_surface' to list these." if new else None
    public_surface.LIST.write_text(HEAD + "\n".join(sorted([*listed, *new])) + "\n")
    return None


if __name__ == "__main__":
    sys.exit(main())
