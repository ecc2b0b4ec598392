"""Has the soak run ``audit`` as it goes, on a controller and on an archive."""

import json
import random

from nova_pcicare import errors
from nova_pcicare.devices.commands import other_hosts
from nova_pcicare.devices.ledger.entries import Query
from testbed import audit_judge
from testbed.embedded import cloud, fleet

#: After any other operation, an answer may be incomplete.
ROUTINE = {
    *("boot", "delete", "reboot", "stop_and_start", "migrate", "resize", "shelve"),
    *("live_migrate", "periodic", "slow_cleaner", "cleaners_recover", "operator"),
    *("hold", "back_up_ledger", "audit"),
}


class Auditor(fleet.Controller):
    """Part of ``Soak``. Its requests reach the hosts by a call, and not the broker."""

    def begin_auditing(self, seed):
        self.false_answers, self.nothing_went_wrong = [], True
        self._auditors_choice = random.Random(seed)
        self.patch(other_hosts.remote.Remote, "ask", self._call_hosts)

    def _call_hosts(self, operation, arguments, timeout):
        for service, given in arguments.items():
            try:
                if service.host not in self.computes:
                    raise errors.HostDown("Its nova-compute is down.")
                answer = self.service(service.host).operations()[operation](**given)
                yield service, json.loads(json.dumps(answer))
            except errors.PciCareError as error:
                yield service, error

    def note_operation(self, name):
        self.nothing_went_wrong &= name in ROUTINE

    def do_audit(self):
        """No guest starts meanwhile, so bytes that are there afterwards were before."""
        if self.DRIVER == cloud.STOCK:
            return False
        project, chance = self.api.project_id, self._auditors_choice
        questions = [*self._unerased(), Query(project=project)]
        archive = []
        if chance.random() < 0.4:
            archive = ["--archive", str(self.state_dir / "archive.db")]
            self.on_controller("audit", "collect", *archive)
        for query in chance.sample(questions, min(len(questions), 2)):
            self._judge_answer(query, archive)
        return False  # It is not one of the soak's operations.

    def _unerased(self):
        tenants = (drive.tenant for drive in self.drives)
        servers = [name for name in tenants if name and name.count("-") == 4]
        projects = dict.fromkeys(servers, self.api.project_id)
        return audit_judge.questions(self.drives, projects)

    def _judge_answer(self, query, archive):
        asked = vars(query) | {"serial": "".join(query.serials), "serials": None}
        words = [f"--{name}={value}" for name, value in asked.items() if value]
        # A new drive's contents are unknown until it has been read.
        settled = all(drive.erasures for drive in self.drives)
        status, out, err = self.on_controller("audit", *words, *archive, "-f", "json")
        self.assertIn(status, (0, 3, 4), err)
        outcomes = [row["outcome"] for row in json.loads(out)]
        doubts = [line for line in err.splitlines() if line.startswith("INCOMPLETE")]
        calm = self.nothing_went_wrong and settled
        self.false_answers += [
            f"{fault}: {words + archive}: {out}"
            for fault in audit_judge.faults(
                status,
                outcomes,
                doubts,
                query in self._unerased(),
                calm,
                self.judge.dirty_handovers,
            )
        ]
