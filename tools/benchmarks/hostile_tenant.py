"""Hostile tenants on simulated drives: each comes back, or says why it cannot."""

import argparse
import pathlib
import tempfile
import time

from testbed.simulator import tenancies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenancies", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first drive")
    options = parser.parse_args()
    drives = -(-options.tenancies // tenancies.TENANTS_OF_A_DRIVE)
    with tempfile.TemporaryDirectory() as name:
        seeds = range(options.seed, options.seed + drives)
        outcomes = tenancies.run(pathlib.Path(name), seeds)
    for outcome, count in outcomes.most_common():
        print(f"{count:6}  {outcome}")
    print(
        f"{sum(outcomes.values()):6}  tenancies on {drives} drives, with no "
        f"violation, in {time.process_time():.0f} s of CPU"
    )


if __name__ == "__main__":
    main()
