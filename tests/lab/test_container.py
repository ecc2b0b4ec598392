"""Nova-compute in a container that has what the manual lists."""

from testbed.lab.nodes import node
from tests.lab.containers import METRICS, A, B, ContainerTestCase


class WithEverything(ContainerTestCase):
    stage = 40

    def test_create_delete_cleaned_in_namespaces_of_its_own(self):
        self.need_container()
        for kind in ("mnt", "pid"):
            line = f"readlink /proc/1/ns/{kind} /proc/$(cat {node.PID_FILE})/ns/{kind}"
            self.assertEqual(2, len(set(node.guest.run(line).stdout.split())))
        (server,) = self.tenants_on(A)

        self.delete_server(server)

        self.assert_comes_back_clean(A)
        metrics = node.guest.run(["cat", METRICS]).stdout
        self.assertRegex(metrics, "clean_duration_seconds_count [1-9]")

    def test_a_failed_build(self):
        self.need_container()
        A.wait_until_offered()
        A.plant()

        with self.guests_cannot_start():
            self.wait_for_server(self.start_server(A.flavor), "ERROR")

        self.assertIn("could not load PC BIOS", node.compute_log())
        self.assert_comes_back_clean(A)

    def test_a_local_delete_while_the_container_is_replaced(self):
        self.need_container()
        deleted, _ = self.tenants_on(A, B)

        node.container.remove()
        self.delete_locally(deleted)
        self.assertEqual((1, 0), A.reserved_and_used())
        self.assertTrue(A.is_intact())
        self.need_container()

        self.assert_comes_back_clean(A)
        self.assertEqual((1, 1), B.reserved_and_used())
        self.assertTrue(B.is_intact())
