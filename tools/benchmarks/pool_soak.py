"""Eight threads use six hosts on one pool, with placement on MariaDB."""

import argparse
import logging
import sys
import time

from testbed.embedded import busy_pool, shortcuts, standalone


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    # This measures no time, so it may spare what the tests spare.
    shortcuts.take(idle=10)
    # Six hosts have 1,000 threads. Each that waits for the interpreter's lock wakes
    # this often, and at the default they starve the one that has it.
    sys.setswitchinterval(0.1)
    began = time.monotonic()
    with standalone.running(busy_pool.BusyCloud) as running:
        logging.disable(logging.INFO)
        try:
            for done in running.soak(arguments.operations, arguments.seed):
                print(f"{done} operations after {time.monotonic() - began:.0f} s")
                print(" ", dict(sorted(running.counts.items())), flush=True)
        except Exception:
            print("The end of nova's log:", running.stdlog.logger.output[-50_000:])
            raise
    print("No server in ERROR, no leaked allocation, and the pool was not oversold.")


if __name__ == "__main__":
    main()
