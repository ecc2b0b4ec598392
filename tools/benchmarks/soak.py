"""The long soak, and the same seeds on stock nova or with a guard removed."""

import argparse
import collections
import contextlib
import sys
import time
from unittest import mock

from testbed.embedded import cloud, soak, standalone

# isort: split
from testbed.embedded import shortcuts

_HOST = "nova_host.adapter.NovaHost"
#: What to replace, under ``nova_pcicare.devices``, and with which answer.
GUARDS = {
    "clean-only-claims": ("reconciler.claim_check.ClaimCheck._objection", None),
    "domain-check": ("nova_host.libvirt_view.LibvirtView.domains", {}),
    "distrust-after-absence": ("rules.gaps.is_unchanged", True),
    "stale-claim-drop": (f"{_HOST}.drop_claim", None),
    "reaper": (f"{_HOST}.reap", None),
    "start-check": ("reconciler.start_check.StartCheck.require", None),
    "copy": ("copies.source.Source.copy", None),
    "holds-from-placement": ("rules.reservations.hold_from_traits", None),
}


def run_seed(seed, arguments):
    driver = cloud.STOCK if arguments.stock else cloud.PLUGIN
    with contextlib.ExitStack() as stack:
        for guard in arguments.without:
            target, answer = GUARDS[guard]
            target = f"nova_pcicare.devices.{target}"
            stack.enter_context(mock.patch(target, lambda *a, answer=answer: answer))
        running = stack.enter_context(standalone.running(soak.Soak, DRIVER=driver))
        verdict = running.soak(seed, arguments.operations, threads=arguments.threads)
        for fault in (
            *verdict.dirty_handovers,
            *verdict.live_erases,
            *verdict.false_answers,
        ):
            print(f"  {fault}", *running.histories.get(fault, ()), sep="\n    ")
        for drive in running.plugged():
            if repr(drive) in verdict.stranded and not arguments.stock:
                print(f"  {drive} waits for {running.record(drive).waiting_for}")
        if verdict.stranded:
            print(running.last_warnings())
        return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 21))
    parser.add_argument("--operations", type=int, default=250, help="for each seed")
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--without", choices=GUARDS, nargs="+", default=[])
    arguments = parser.parse_args()

    shortcuts.take(idle=1)
    totals, interventions = collections.Counter(), collections.Counter()
    operations = collections.Counter()
    faults = (
        "dirty hand-overs",
        "live erases",
        "stranded",
        "wedged hosts",
        "false audits",
    )
    for seed in arguments.seeds:
        try:
            verdict = run_seed(seed, arguments)
        except soak.HostWedged as error:
            figures = {"wedged hosts": 1}
            print(f"  {error.__cause__!r:.200}")
        else:
            figures = {
                "operations": sum(verdict.operations.values()),
                "hand-overs": verdict.handovers,
                "erasures": verdict.erasures,
                "dirty hand-overs": len(verdict.dirty_handovers),
                "live erases": len(verdict.live_erases),
                "stranded": len(verdict.stranded),
                "false audits": len(verdict.false_answers),
            }
            operations += verdict.operations
            interventions += verdict.interventions
        totals.update(figures)
        print(f"seed {seed}: {figures}, {time.process_time():.0f} s of CPU", flush=True)
        if (arguments.stock or arguments.without) and any(map(totals.get, faults)):
            break
    print(f"total: {dict(totals)}\nby the operator: {dict(interventions)}")
    print(f"operations: {dict(operations.most_common())}")
    return int(any(map(totals.get, faults)))


if __name__ == "__main__":
    sys.exit(main())
