"""What a guest finds on its drives. These tests log in to it over SSH."""

from __future__ import annotations

from typing import Any

from tempest import config, exceptions
from tempest.common import compute
from tempest.common.utils.linux import remote_client
from tempest.lib import decorators

from nova_pcicare_tempest import pattern
from nova_pcicare_tempest.tests import base

CONF = config.CONF


class DataTest(base.TestCase):
    @classmethod
    def skip_checks(cls) -> None:
        super().skip_checks()
        if not (CONF.validation.run_validation and CONF.compute.image_ref):
            raise cls.skipException(
                "Tempest cannot log in to a guest without [validation] run_validation "
                "and [compute] image_ref."
            )

    @classmethod
    def setup_credentials(cls) -> None:
        cls.set_network_resources(network=True, subnet=True, router=True, dhcp=True)
        super().setup_credentials()

    @decorators.idempotent_id("4329501c-bbe5-4058-a81d-346240eda2ef")
    def test_a_pattern_survives_a_migration(self) -> None:
        server, shell = self._log_in(self.os_primary)
        self.drives_kept_by(server)
        secret = self._write(shell)
        written = secret.digests(shell)

        self.migrate(server)

        self.assertEqual(written, secret.digests(shell))

    @decorators.idempotent_id("45fd530f-13af-47d0-ac39-aca841fab3cc")
    def test_the_next_tenant_does_not_find_a_pattern(self) -> None:
        server, shell = self._log_in(self.os_primary)
        unseen, host = self.drives_of(server), self.host_of(server)
        secret = self._write(shell)

        self.delete(server)

        # Nobody can choose a drive, so another project boots until it has them all.
        while unseen:
            try:
                server, shell = self._log_in(self.os_admin, host=host)
            except exceptions.BuildErrorException as error:
                self.assertIn(base.NO_HOST, str(error))
                self.skipTest("The host was full before we had the same drives again.")
            self.assertTrue(pattern.namespaces(shell), "The guest sees no namespace.")
            self.assertEqual([], secret.found_at(shell))
            unseen -= self.drives_of(server)

    def _write(self, shell: pattern.Shell) -> pattern.Pattern:
        if not pattern.namespaces(shell):
            self.skipTest("The guest sees no NVMe namespace. Has it the nvme driver?")
        secret = pattern.Pattern()
        secret.write(shell)
        self.assertTrue(secret.found_at(shell), "The pattern was not written.")
        return secret

    def _log_in(self, owner: Any, **fields: Any) -> tuple[str, pattern.Shell]:
        """Each command makes a new connection, and waits for the guest to take it."""
        networks = owner.networks_client
        own = networks.list_networks(project_id=networks.tenant_id)["networks"]
        access = self.get_test_validation_resources(owner)
        server, _ = compute.create_test_server(
            owner,
            validatable=True,
            validation_resources=access,
            tenant_network=own[0] if own else self.get_tenant_network(),
            wait_until="SSHABLE",
            name=self.name(),
            flavor=self.copy_flavor(),
            **fields,
        )
        self.delete_at_the_end(server["id"])
        guest = remote_client.RemoteClient(
            compute.get_server_ip(server, access),
            CONF.validation.image_ssh_user,
            pkey=access["keypair"]["private_key"],
        )
        return server["id"], guest.exec_command
