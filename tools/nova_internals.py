"""Checks every declaration against the installed nova, and prints their table."""

import collections
import warnings

HEAD = "| Of | Name | Hooked by | Used by |\n|---|---|---|---|"


def main():
    warnings.simplefilter("ignore")
    from nova_pcicare.boundary import contract, releases
    from testbed import declarations

    declarations.modules()
    contract.check(*declarations.in_use(releases.fits_ironic_driver()))
    rows = collections.defaultdict(list)
    for part, name in declarations.by_part():
        rows[name.owner, name.attribute].append((part, name))
    print(HEAD)
    for (owner, _), users in sorted(rows.items()):
        fullest = max(sorted(str(name) for _, name in users), key=len)
        hooked, used = (
            ", ".join(sorted({part for part, name in users if name.hooked is wanted}))
            for wanted in (True, False)
        )
        short = owner.rpartition(":")[2]
        print(f"| `{short}` | `{fullest[len(owner) + 1 :]}` | {hooked} | {used} |")


if __name__ == "__main__":
    main()
