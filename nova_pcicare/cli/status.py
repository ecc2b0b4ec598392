"""The entry point of ``nova-pcicare-status``."""

import sys
import warnings


def main() -> int:
    # Importing nova prints a screenful of other libraries' deprecations.
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    from nova_pcicare.cli import status_checks

    return status_checks.run()
