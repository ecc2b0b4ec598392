"""What tools/demo runs. Every figure is read from placement or the drive."""

import contextlib
import sys
import time

from testbed.embedded import cloud, faults, standalone

#: How long stock nova gets to bring a drive back.
STOCK_PATIENCE = 2


class Timeline:
    def __init__(self, running, drive):
        self.cloud, self.drive = running, drive
        self.ours = running.DRIVER == cloud.PLUGIN
        self.began = time.monotonic()

    def note(self, event):
        state = self.cloud.record(self.drive).state.value if self.ours else "-"
        print(
            f"  {time.monotonic() - self.began:4.1f}s  {event:<32}{state:<10}"
            f"{self.cloud.reserved(self.drive):<10}{self.cloud.used(self.drive):<6}"
            f"{'REMAIN' if self.drive.tenant else 'none'}",
            flush=True,
        )

    def watch(self):
        """Follow the drive to its end, and say whether it came back."""
        if self.ours:
            self.cloud.wait_for(self.drive, "cleaning")
            self.note("erase starts")
        else:
            self.cloud.periodic(self.drive.host)
        self.drive.hang(False)
        with contextlib.suppress(AssertionError):
            self.cloud.wait_until(
                lambda: not self.cloud.reserved(self.drive),
                "the drive",
                cloud.PATIENCE if self.ours else STOCK_PATIENCE,
            )
        back = not self.cloud.reserved(self.drive) and not self.drive.tenant
        self.note("schedulable again" if back else "stranded")
        return back


def failed_spawn(running, timeline):
    with faults.spawn_fails():
        running.boot(timeline.drive.host, expect="ERROR")
    timeline.note("spawn fails, server in ERROR")


def reschedule(running, timeline):
    host = timeline.drive.host
    running.add_host("spare")
    with faults.spawn_fails(host), faults.preferring(host):
        running.boot()
    timeline.note("spawn fails, rescheduled")


def local_delete(running, timeline):
    host = timeline.drive.host
    server = running.boot(host)
    running.take_down(host)
    running.delete(server)
    timeline.note("deleted while the host is down")
    running.start(host)


def main():
    print("Real nova and placement; simulated libvirt; drives that are files.")
    came_back = {}
    for title, driver in (("Stock nova", cloud.STOCK), ("nova-pcicare", cloud.PLUGIN)):
        print(f"\n{title:<41}state     reserved  used  tenant's bytes")
        came_back[title] = 0
        for story in (failed_spawn, reschedule, local_delete):
            with standalone.running(cloud.Cloud, DRIVER=driver) as running:
                (drive,) = running.add_host()
                # Until the timeline has seen it, since a file is erased in no time.
                drive.hang()
                timeline = Timeline(running, drive)
                story(running, timeline)
                came_back[title] += timeline.watch()
    print("\nDrives that came back clean:", end=" ")
    print("; ".join(f"{title} {count} of 3" for title, count in came_back.items()))
    return 0 if came_back["nova-pcicare"] == 3 else 1


if __name__ == "__main__":
    sys.exit(main())
