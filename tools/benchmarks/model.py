"""A long run of the custody model. It stops at the first broken promise."""

import argparse
import itertools
import logging
import time

from testbed.model import model, projects, two_hosts

EXAMPLES_PER_SEED = 100
MACHINES = (two_hosts.Machine, projects.Machine)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--first-seed", type=int, default=1)
    arguments = parser.parse_args()

    logging.disable()
    started = time.process_time()
    for seed in itertools.count(arguments.first_seed):
        machine = MACHINES[seed % len(MACHINES)]
        model.explore(EXAMPLES_PER_SEED, seed, steps=160, machine=machine)
        steps, spent = model.Machine.steps, time.process_time() - started
        print(f"seed {seed}: {steps} steps so far, {spent:.0f} s of CPU", flush=True)
        if steps >= arguments.steps:
            break


if __name__ == "__main__":
    main()
