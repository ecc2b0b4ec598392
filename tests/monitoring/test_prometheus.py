"""The alerts and the dashboard, by ``promtool test rules``, over what a host writes.

The host is the model's, with the real reconciler and the real metrics.
"""

import collections
import dataclasses
import json
import pathlib
import re
import subprocess

import fixtures
from prometheus_client import parser
import testtools
import yaml

from nova_pcicare.boundary.placement import Provider
from nova_pcicare.devices import metrics
from nova_pcicare.devices.rules import lifecycle, requests
from nova_pcicare.devices.rules.states import Cause, State
from nova_pcicare.pools.backing import Space
from nova_pcicare.pools.host import metrics as pool_metrics
from testbed.model import world

ETC = pathlib.Path(__file__).parents[2] / "etc"
RULES = ETC / "prometheus/nova-pcicare.rules.yml"
#: Minutes between two samples. Prometheus looks back five.
STEP = 4


class PrometheusTestCase(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.useFixture(fixtures.FakeLogger())
        self.directory = pathlib.Path(self.useFixture(fixtures.TempDir()).path)
        self.samples = []
        # Promtool's clock starts at 0.
        self.useFixture(
            fixtures.MockPatch("time.time", new=lambda: len(self.samples) * STEP * 60)
        )
        self.file = self.directory / "host.prom"
        self.host = world.World(self.directory, slots=2)
        self.slot, self.other = self.host.slots.values()
        self.metrics = metrics.Metrics(str(self.file), self.host.settings)
        self.host.observer = self.metrics
        self.host.start()
        self.host.run()

    def scrape(self, minutes, running=True):
        for _ in range(minutes // STEP):
            if running:
                self.host.run(seconds=STEP * 60, rounds=2)
            text = "".join(path.read_text() for path in self.directory.glob("*.prom"))
            self.samples.append(
                {
                    _series(sample): sample.value
                    for family in parser.text_string_to_metric_families(text)
                    for sample in family.samples
                }
            )

    def assert_values(self, expected):
        """``expected`` has each query's samples, as labels and value, at the end."""
        values = collections.defaultdict(lambda: ["_"] * len(self.samples))
        for index, sample in enumerate(self.samples):
            for series, value in sample.items():
                values[series][index] = f"{value:f}"
        case = {
            "interval": f"{STEP}m",
            "input_series": [
                {"series": series, "values": " ".join(found)}
                for series, found in values.items()
            ],
            "promql_expr_test": [
                {
                    "expr": query,
                    "eval_time": f"{(len(self.samples) - 1) * STEP}m",
                    "exp_samples": [{"labels": k, "value": v} for k, v in want.items()],
                }
                for query, want in expected.items()
            ],
        }
        suite = self.directory / "suite.yml"
        suite.write_text(yaml.safe_dump({"rule_files": [str(RULES)], "tests": [case]}))
        result = subprocess.run(
            ["promtool", "test", "rules", suite], capture_output=True, text=True
        )
        self.assertEqual(0, result.returncode, result.stdout + result.stderr)

    def assert_firing(self, *names):
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        self.assert_values({firing: {f'{{alertname="PciCare{n}"}}': 1 for n in names}})

    def write_pool(self, **found):
        state = pool_metrics.HostState(Provider("uuid", "nfs"), **found)
        pool_metrics.MetricsFile(str(self.file)).write(state)


class AlertsTest(PrometheusTestCase):
    def test_a_tenant_and_a_delay_are_no_trouble(self):
        self.host.boot(self.other, "staying")
        self.host.use_and_leave(self.slot, "evacuated", Cause.EVACUATE)
        self.scrape(120)
        self.assertIs(State.DIRTY, self.host.record(self.slot.address).state)
        self.assert_firing()

    def test_placement_is_down_and_a_drive_is_stuck(self):
        self.host.use_and_leave(self.slot, "tenant")
        self.host.unreachable.add("placement")
        self.scrape(12)
        self.assert_firing()
        self.scrape(16)
        self.assert_firing("DeviceWaits")
        self.host.unreachable.clear()
        self.scrape(12)
        self.assert_firing()

    def test_a_forgotten_pause(self):
        self.host.pause()
        self.host.use_and_leave(self.slot, "tenant")
        self.scrape(200)
        self.assert_firing()
        self.scrape(60)
        self.assert_firing("PauseForgotten")

    def test_a_departed_drive_until_it_is_retired(self):
        self.host.use_and_leave(self.slot, "evacuated", Cause.EVACUATE)
        self.host.run()
        self.slot.plug(None)
        self.scrape(20)
        self.assert_firing("DriveDeparted")
        self.host.request(self.slot.address, lambda r: requests.retire(r, "destroyed"))
        self.scrape(8)
        self.assert_firing()

    def test_a_service_that_stops_and_metrics_that_vanish(self):
        self.scrape(8)
        self.scrape(24, running=False)
        self.assert_firing("Stalled")
        self.file.unlink()
        self.scrape(28, running=False)
        name = 'count(ALERTS{alertname="PciCareMetricsAbsent",alertstate="firing",%s})'
        for labels in ('instance="host1"', 'instance=""'):
            self.assert_values({name % labels: {"{}": 1}})

    def show(self, minutes, records):
        for _ in range(minutes // STEP):
            self.metrics.surveyed(records, False)
            self.scrape(STEP, running=False)

    def test_a_long_clean(self):
        record = self.host.record(self.slot.address)
        cleaning = [lifecycle.erase_begun(lifecycle.released(record))]
        self.show(340, cleaning)
        self.assert_firing()
        self.show(40, cleaning)
        self.assert_firing("LongClean")

    def test_faults_of_a_drive_a_host_and_a_pool(self):
        record = self.host.record(self.slot.address)
        faulty = dataclasses.replace(
            lifecycle.with_failure(record, "no /dev", "dev"),
            state=State.QUARANTINED,
            slot=dataclasses.replace(record.slot, wrong_drive="where"),
        )
        self.write_pool(has_storage=False, problems=["no mount"])
        self.show(8, [])
        self.metrics.unreserved_from_outside(record.address)
        self.show(20, [faulty])
        self.assert_firing(
            *("DeviceQuarantined", "HostFault", "WrongDrive", "UnreservedFromOutside"),
            *("PoolStorageLost", "PoolProblem"),
        )

    def test_an_unusable_ledger(self):
        self.show(12, None)
        self.assert_firing("LedgerUnusable")

    def test_a_drive_that_stays_dirty_for_days(self):
        record = self.host.record(self.slot.address)
        self.show(8, [dataclasses.replace(record, state=State.DIRTY, since=-26 * 3600)])
        self.assert_firing("DeviceStaysDirty")


class DashboardTest(PrometheusTestCase):
    def test_every_query_finds_something(self):
        self.write_pool(capacity_gb=9, allocated_gb=3, space=Space(10, 2))
        for number in range(3):
            self.host.use_and_leave(self.slot, f"tenant{number}")
            self.scrape(12)
        faulty = lifecycle.with_failure(
            self.host.record(self.slot.address), "no /dev", "dev"
        )
        self.metrics.surveyed([faulty], False)
        self.scrape(STEP, running=False)
        dashboard = json.loads((ETC / "grafana/nova-pcicare.json").read_text())
        queries = [t["expr"] for panel in dashboard["panels"] for t in panel["targets"]]
        for variable in dashboard["templating"]["list"]:
            for metric, label in re.findall(r"\((\w+), (\w+)\)", variable["query"]):
                queries.append(f'{metric}{{{label}!=""}}')

        # NaN is not 0 or more.
        found = [f"group(({q.replace('$host', 'host1')}) >= 0)" for q in queries]
        self.assert_values({query: {"{}": 1} for query in found})


def _series(sample):
    labels = sample.labels | {"instance": "host1"}
    pairs = ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items())
    return f"{sample.name}{{{pairs}}}"
