"""A simulated Ceph cluster: the JSON that its programs print. Sizes are in GB."""

import dataclasses
import json
import subprocess
import types

import fixtures
from oslo_utils import units

from nova_pcicare.pools import ceph

#: Two classes of device, and the CRUSH bucket that holds each.
_BUCKETS = {-1: [-2], -2: [0, 1, 2, 3], -3: [0, 1], -4: [2, 3]}
RULES = {"any": -1, "hdd": -3, "ssd": -4}


@dataclasses.dataclass
class Pool:
    stored: int = 0
    max_avail: int = 78
    quota: int = 0
    rule: str = "any"
    #: It is erasure-coded 2+1, and otherwise has three replicas.
    coded: bool = False
    data_pool: str = ""


class Cluster(fixtures.Fixture):
    def _setUp(self):
        self.pools = {}
        self.raw_free = 10**7
        self.osds_down = 0
        self.pg_state = "active+clean"
        #: The first words of commands that are refused.
        self.refused = ()
        self.useFixture(
            fixtures.MockPatchObject(
                ceph, "subprocess", types.SimpleNamespace(run=self._run)
            )
        )

    def _run(self, command, **options):
        words = command[1 : command.index("--format=json")]
        if " ".join(words).startswith(self.refused):
            raise subprocess.CalledProcessError(13, command, stderr="access denied")
        return subprocess.CompletedProcess(command, 0, json.dumps(self._answer(words)))

    def _answer(self, words):
        if words[0] == "config":
            value = self.pools.get(words[-1], Pool()).data_pool
            return [{"name": "rbd_default_data_pool", "value": value}]
        return {
            "fsid": lambda: {"fsid": "simulated"},
            "df detail": self._df,
            "status": self._status,
            "osd pool ls detail": self._pool_details,
            "osd erasure-code-profile get coded": lambda: {"k": "2", "m": "1"},
            "osd crush dump": self._crush,
        }[" ".join(words)]()

    def _df(self):
        def stats(pool):
            sizes = pool.stored, pool.max_avail, pool.quota
            names = "stored", "max_avail", "quota_bytes"
            return {name: size * units.Gi for name, size in zip(names, sizes)}

        raw = self.raw_free * units.Gi
        return {
            "stats": {"total_bytes": 2 * raw, "total_avail_bytes": raw},
            "pools": [{"name": n, "stats": stats(p)} for n, p in self.pools.items()],
        }

    def _status(self):
        return {
            "osdmap": {"num_in_osds": 4, "num_up_osds": 4 - self.osds_down},
            "pgmap": {"pgs_by_state": [{"state_name": self.pg_state, "count": 8}]},
        }

    def _pool_details(self):
        return [
            {
                "pool_name": name,
                "size": 3,
                "type": 3 if pool.coded else 1,
                "erasure_code_profile": "coded" * pool.coded,
                "crush_rule": list(RULES).index(pool.rule),
            }
            for name, pool in self.pools.items()
        ]

    def _crush(self):
        return {
            "buckets": [
                {"id": bucket, "items": [{"id": item} for item in items]}
                for bucket, items in _BUCKETS.items()
            ],
            "rules": [
                {"rule_id": n, "steps": [{"op": "take", "item": top}, {"op": "emit"}]}
                for n, top in enumerate(RULES.values())
            ],
        }
