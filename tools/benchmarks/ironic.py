"""pcicare.IronicDriver against nova's, on real nova, placement and Ironic.

tools/benchmark ironic [churn|scale] [--rounds N] [--builds N] [--no-hooks]
    [--sizes N ...]
"""

import argparse
import logging
import sys
import unittest

from testbed.embedded.ironic import cloud
from tools.benchmarks import ironic_churn, ironic_scale

DRIVERS = {"ours": cloud.PLUGIN, "stock": cloud.STOCK}


def run(scenario, **settings):
    """Nova's harness is a test case, so a scenario is one too.

    It leaves its report on its class, since the harness empties the instance.
    """
    case = type(scenario.__name__, (scenario,), settings)("measure")
    result = unittest.TestResult()
    case.run(result)
    for _, trouble in result.errors + result.failures:
        sys.exit(trouble[-4000:])
    return case.report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["churn", "scale"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--builds", type=int, default=200)
    parser.add_argument("--no-hooks", action="store_true", help="the driver alone")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000])
    arguments = parser.parse_args()
    # Nova's harness formats every debug message, only to discard it.
    logging.disable(logging.INFO)
    if arguments.part != "scale":
        print(ironic_churn.HEADING.format(builds=arguments.builds))
        for name in ironic_scale.interleaved(DRIVERS, arguments.rounds):
            driver = DRIVERS[name]
            found = run(
                ironic_churn.Churn,
                compute_driver=driver,
                builds=arguments.builds,
                with_hooks=driver == cloud.PLUGIN and not arguments.no_hooks,
            )
            print(f"  {name:5} {found}", flush=True)
    if arguments.part != "churn":
        for size in arguments.sizes:
            print(f"A shard of {size} nodes, all free")
            found = run(ironic_scale.Scale, size=size, rounds=arguments.rounds)
            print(found, flush=True)


if __name__ == "__main__":
    main()
