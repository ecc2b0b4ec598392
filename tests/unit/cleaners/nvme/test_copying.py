"""The copy of one drive, by the real program and TLS on loopback."""

import os
import pathlib
import select
import socket
import ssl
import threading

import ddt
import fixtures
import psutil
import testtools

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import copying, shapes
from nova_pcicare.cleaners.nvme.baseline import Offers
from nova_pcicare.cleaners.nvme.shapes import Part, Shape
from nova_pcicare.transfer import tls
from testbed.simulator import copies
from testbed.simulator.simulated_nvme import MIB, ZONED, SimulatedDrive

SECRET = b"a tenant's secret"


class CopyTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        # Direct I/O needs a real file system.
        self.directory = pathlib.Path(
            self.useFixture(fixtures.TempDir("/var/tmp")).path
        )
        self.source = SimulatedDrive(serial="SOURCE", capacity=4 * MIB)
        self.target = SimulatedDrive(serial="TARGET", capacity=4 * MIB)

    def copy(self, **more):
        copies.copy(self.source, self.target, self.directory, **more)

    def on_a_disk(self, drive, content):
        path = self.directory / f"{drive.serial}.disk"
        path.write_bytes(content)
        self.addCleanup(os.close, disk := os.open(path, os.O_RDWR))
        drive.disk = lambda nsid: disk
        return path

    def test_blank_ranges_are_written_only_where_they_read_otherwise(self):
        self.source.media.write(MIB, SECRET)
        self.copy()
        self.assertEqual(self.source.contents(), self.target.contents())
        self.assertEqual(
            (MIB, 0), (self.target.bytes_written, self.source.bytes_written)
        )

        self.target.media.key = "as after a crypto erase"
        self.copy()
        self.assertEqual(self.source.contents(), self.target.contents())

    def test_a_disk_is_served_read_only_and_not_by_root(self):
        content = os.urandom(2 * MIB) + b"\xff" * MIB + bytes(MIB)
        served = self.on_a_disk(self.source, content)
        written = self.on_a_disk(self.target, os.urandom(4 * MIB))

        def look(port, certificate):
            programs = psutil.Process().children()
            (program,) = (p for p in programs if "nova_pcicare.transfer" in p.cmdline())
            self.assertNotIn(0, program.uids())
            modes = {f.mode for f in program.open_files() if f.path == str(served)}
            self.assertEqual({"r"}, modes)

        self.copy(while_listening=look)

        self.assertEqual(content, written.read_bytes())

    def test_only_the_destination_is_served_and_only_once(self):
        self.source.fill(SECRET)
        with (
            copies.end_of(self.source, self.directory) as sender,
            copies.end_of(self.target, self.directory) as receiver,
        ):
            receiver.impose(sender.expose())
            port, certificate = sender.send(copies.LOOPBACK, copies.PORTS)
            place = copies.LOOPBACK, port
            stranger = socket.create_connection(place)
            sender.admit(receiver.receive(*place, certificate))

            # Under TLS 1.3 a client learns of its refusal at its first read.
            greeted = tls.Identity(is_server=False).greet(stranger, certificate)
            self.addCleanup(greeted.close)
            self.assertRaises((ssl.SSLError, ConnectionError), greeted.recv, 1)
            _finish(receiver)

            self.assertRaises(ConnectionError, socket.create_connection, place)
        self.assertEqual(self.source.contents(), self.target.contents())

    def test_nothing_crosses_in_clear_and_a_changed_byte_ends_it(self):
        self.source.fill(SECRET)
        with (
            copies.end_of(self.source, self.directory) as sender,
            copies.end_of(self.target, self.directory) as receiver,
            socket.create_server((copies.LOOPBACK, 0)) as between,
        ):
            receiver.impose(sender.expose())
            port, certificate = sender.send(copies.LOOPBACK, copies.PORTS)
            seen = bytearray()
            threading.Thread(target=_relay, args=(between, port, seen)).start()
            sender.admit(receiver.receive(*between.getsockname(), certificate))

            error = self.assertRaises(base.CleanFailed, _finish, receiver)

        self.assertRegex(str(error), "(?i)decrypt|bad record|record layer")
        self.assertGreater(len(seen), MIB)
        self.assertNotIn(SECRET, seen)

    def test_a_source_that_falls_silent_is_given_up(self):
        self.patch(copying, "STALL_SECONDS", 0.2)
        with (
            copies.end_of(self.target, self.directory) as receiver,
            socket.create_server((copies.LOOPBACK, 0)) as silent,
        ):
            receiver.receive(*silent.getsockname(), tls.Identity(True).certificate)
            error = self.assertRaises(base.CleanFailed, _finish, receiver)
        self.assertIn("has not moved", str(error))

    def test_a_drives_own_error_is_named(self):
        self.source.fill(SECRET)
        self.target.errors["io", 0x01] = 0x280
        self.assertIn(
            "write fault", str(self.assertRaises(base.CleanFailed, self.copy))
        )

    def test_what_blocks_cannot_carry_is_refused(self):
        self.source.namespaces[1].command_set = ZONED
        self.assertIn("zoned", str(self.assertRaises(base.CleanFailed, self.copy)))
        self.source = SimulatedDrive(locking=0b010)
        error = self.assertRaises(base.CleanFailed, self.copy)
        self.assertEqual((True, False), ("Opal" in str(error), "PSID" in str(error)))

    def test_a_drive_that_cannot_create_namespaces_is_formatted(self):
        self.source.namespaces[1].flbas = 2
        self.source.scribble(1)
        self.target.has_management = False
        self.copy()
        self.assertEqual(self.source.contents(), self.target.contents())


def _finish(end):
    while not end.progress()[1]:
        threading.Event().wait(0.02)


def _relay(listener, port, seen):
    """Pass everything on, but for one byte of the second MiB."""
    with (
        listener.accept()[0] as near,
        socket.create_connection((copies.LOOPBACK, port)) as far,
    ):
        while len(seen) < 2 * MIB:
            for ready in select.select([near, far], [], [])[0]:
                if not (data := bytearray(ready.recv(4096))):
                    return
                if len(seen) < MIB + 8192 <= len(seen) + len(data):
                    data[MIB + 8191 - len(seen)] ^= 1
                seen += data
                (far if ready is near else near).sendall(data)


PLAIN, LARGE, WITH_METADATA = (512, 0), (4096, 0), (512, 8)


def shape(*blocks, sizes=PLAIN, offers=None):
    parts = [Part(nsid, n, *sizes, False, 0) for nsid, n in enumerate(blocks, 1) if n]
    return Shape(parts, [], offers and Offers(*offers))


FITS = "it can take the copy"
FIXED = shape(800, offers=[[PLAIN, LARGE]])
FREE = shape(800, offers=[[PLAIN, LARGE], 800 * 512, 2])


@ddt.ddt
class ObjectionTest(testtools.TestCase):
    @ddt.named_data(
        ("the same model", FREE, FREE, FITS),
        ("a drive that was never read", Shape(), FIXED, FITS),
        ("another format of the same size", shape(100, sizes=LARGE), FIXED, FITS),
        ("namespaces that it can create", shape(300, 400), FREE, FITS),
        ("too small", shape(801), FREE, "has 409600 bytes, of 410112 needed"),
        ("larger, but fixed", shape(700), FIXED, "cannot create {1: 358400}"),
        ("too many namespaces", shape(1, 0, 1), FREE, "cannot have namespace 3"),
        ("a missing format", shape(9, sizes=WITH_METADATA), FREE, "8 of metadata"),
        ("a guest that could have made more", FREE, FIXED, "Stop the server first"),
    )
    def test(self, source, target, expected):
        self.assertIn(expected, shapes.objection(source, target) or FITS)
