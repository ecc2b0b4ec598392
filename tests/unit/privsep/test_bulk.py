import os

import testtools

from nova_pcicare.privsep.nvme import bulk

SIZE = (21 << 20) + 512
TOKEN = b"0123456789abcdef"


class BulkTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.disk = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR)
        self.addCleanup(os.close, self.disk)
        os.ftruncate(self.disk, SIZE)

    def test_an_overwrite_covers_its_range_and_no_more(self):
        os.pwrite(self.disk, b"x" * SIZE, 0)
        bulk.overwrite(self.disk, 512, SIZE - 1024)
        edge = b"x" * 512
        self.assertTrue(
            os.pread(self.disk, SIZE, 0) == edge + bytes(SIZE - 1024) + edge
        )

    def test_one_byte_is_found_anywhere(self):
        for offset in (0, (4 << 20) - 1, 17 << 20, SIZE - 1):
            os.pwrite(self.disk, b"\1", offset)
            found = bulk.find_data(self.disk, 0, SIZE, 512, None)
            self.assertEqual(offset - offset % 512, found)
            os.pwrite(self.disk, b"\0", offset)

    def test_blocks_of_ones_are_blank_too(self):
        os.pwrite(self.disk, b"\xff" * 1024, 4096)
        self.assertIsNone(bulk.find_data(self.disk, 0, SIZE, 512, None))

    def test_among_noise_only_the_token_counts(self):
        os.pwrite(self.disk, b"noise", 0)
        os.pwrite(self.disk, TOKEN, 9 << 20)
        self.assertEqual(9 << 20, bulk.find_data(self.disk, 0, SIZE, 512, TOKEN))

    def test_a_disk_that_ends_early_is_an_error(self):
        self.assertRaises(OSError, bulk.find_data, self.disk, 0, SIZE + 512, 512, None)
