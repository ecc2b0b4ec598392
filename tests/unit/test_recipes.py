"""Each recipe gives nova settings that exist, with values that it accepts."""

import json
import pathlib

from nova import objects
import nova.conf.opts
from oslo_config import cfg
from oslo_messaging import opts as messaging
from oslo_utils import importutils
import testtools
import yaml

from nova_pcicare import conf

DEPLOY = pathlib.Path(__file__).parents[2] / "deploy"


def text(path):
    return (DEPLOY / path).read_text()


def ini(*texts):
    sections = {}
    parser = cfg.ConfigParser("recipe", sections)
    # Its own parse() reads only files.
    cfg.iniparser.BaseParser.parse(parser, "\n".join(texts).splitlines())
    for section, options in sections.items():
        for name, values in options.items():
            yield from ((section, name, value) for value in values)


def overrides(sections, repeated):
    for section, options in sections.items():
        for name, value in options.items():
            values = repeated(value) if isinstance(value, dict) else [value]
            yield from ((section, name, str(one)) for one in values)


def kolla():
    files = ("nova.conf", "nova/compute1/nova-compute.conf")
    return ini(*(text(f"kolla/config/{name}") for name in files))


def debian():
    return ini(text("debian/nova.conf"), text("debian/nova-compute.conf"))


def openstack_ansible():
    cloud = yaml.safe_load(text("openstack-ansible/user_pcicare.yml"))
    host = yaml.safe_load(text("openstack-ansible/host_vars/compute1.yml"))
    yield from overrides(cloud["pcicare_conf"], list)
    yield from overrides(host["pcicare_host_conf"], list)
    filters = ",".join(cloud["nova_scheduler_default_filters"])
    yield "filter_scheduler", "enabled_filters", filters
    yield from (("pci", "alias", alias) for alias in cloud["nova_pci_alias"])
    yield from (("pci", "device_spec", spec) for spec in host["nova_device_spec"])


def openstack_helm():
    cloud = yaml.safe_load(text("openstack-helm/values.yaml"))["conf"]
    (host,) = cloud["overrides"]["nova_compute"]["hosts"]
    for sections in (cloud["nova"], host["conf"]["nova"]):
        yield from overrides(sections, lambda option: option["values"])


def rhoso():
    patch = yaml.safe_load(text("rhoso/control-plane-patch.yaml"))
    api = patch["spec"]["nova"]["template"]["apiServiceTemplate"]
    config_map, _ = yaml.safe_load_all(text("rhoso/data-plane.yaml"))
    return ini(api["customServiceConfig"], *config_map["data"].values())


def known_options():
    groups = (*nova.conf.opts.list_opts(), *messaging.list_opts(), *conf.list_opts())
    return {
        (getattr(group, "name", group), option.dest): option
        for group, options in groups
        for option in options
    }


class RecipeTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        objects.register_all()  # Nova's filters need them.

    def check(self, recipe):
        known, given = known_options(), {}
        for section, name, value in recipe():
            self.assertIn((section, name), set(known))
            given.setdefault(name, []).append(known[section, name].type(value))

        self.assertEqual(["pcicare.LibvirtDriver"], given["compute_driver"])
        self.assertIn("pcicare", given["driver"])
        for name in ("observe_only", "pci_in_placement", "report_in_placement"):
            self.assertEqual({True}, set(given[name]), name)

        (spec,) = map(json.loads, given["device_spec"])
        self.assertEqual("true", spec["one_time_use"])
        classes = {json.loads(alias)["resource_class"] for alias in given["alias"]}
        self.assertEqual({spec["resource_class"]}, classes)

        stock, ours = map(importutils.import_class, given["available_filters"])
        available = {kind.__name__ for kind in (*stock(), ours)}
        (enabled,) = given["enabled_filters"]
        self.assertEqual(set(), set(enabled) - available)
        self.assertLessEqual({ours.__name__, "PciPassthroughFilter"}, set(enabled))

    def test_debian(self):
        self.check(debian)

    def test_kolla(self):
        self.check(kolla)

    def test_openstack_ansible(self):
        self.check(openstack_ansible)

    def test_openstack_helm(self):
        self.check(openstack_helm)

    def test_rhoso(self):
        self.check(rhoso)
