"""Copies one simulated drive to another, as two hosts would, over loopback."""

import contextlib
import threading
import time

from nova_pcicare.cleaners.nvme import copying
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.privsep.nvme import operations

LOOPBACK, PORTS = "127.0.0.1", (49152, 49215)


def end_of(simulated, directory):
    run, lock = operations.Operations(simulated).run, directory / simulated.serial
    drive = Drive(lambda *call: run(*call, lock), threading.Event(), 900)
    drive.do.open()
    return contextlib.closing(copying.End(drive, lambda: None))


def copy(source, target, directory, while_listening=lambda port, certificate: None):
    with end_of(source, directory) as sender, end_of(target, directory) as receiver:
        receiver.impose(sender.expose())
        port, certificate = sender.send(LOOPBACK, PORTS)
        while_listening(port, certificate)
        sender.admit(receiver.receive(LOOPBACK, port, certificate))
        while not receiver.progress()[1]:
            time.sleep(0.02)
