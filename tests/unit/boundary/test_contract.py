"""Each use of nova's internals is declared, and a change in one is noticed."""

import ast
import collections
import dataclasses
import importlib.util
import inspect
import pathlib
import re

import testtools

import nova_pcicare
from nova_pcicare.boundary import contract, patching
from testbed import declarations, nova_source

PACKAGE = pathlib.Path(nova_pcicare.__file__).parent
NOVA = pathlib.Path(importlib.util.find_spec("nova").origin).parent
#: In these, a name without an underscore is no more stable than one with it.
INTERNAL_CLASSES = {
    "compute/manager.py": "ComputeManager",
    "compute/pci_placement_translator.py": "PciResourceProvider",
    "compute/resource_tracker.py": "ResourceTracker",
    "pci/manager.py": "PciDevTracker",
    "pci/stats.py": "PciDeviceStats",
    "scheduler/client/report.py": "SchedulerReportClient",
    "virt/ironic/driver.py": "IronicDriver",
    "virt/libvirt/driver.py": "LibvirtDriver",
}
#: Attributes of those classes that other objects have too.
COMMON_WORDS = {"driver", "features", "raw", "resources", "total"}
OF_PYTHON = {"_exit", "_asdict", "_fields", "_make", "_replace"}
OF_OSLO = {
    "_driver",
    "_get_connection",
    "_groups",
    "_opts",
    "_namespace",
    "_normalized",
    "_notifier_opts",
}


class Example:
    def __init__(self):
        self._made_later = None

    def method(self, first, second=None):
        return first, second

    def updated(self, first, new=None, second=None, *, last=None):
        return first, new, second, last

    def decorated(self, first, *args, **kwargs):
        pass


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if ast.unparse(node.value) == "self" else []
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            yield node.target.id


def novas_names():
    for path, name in INTERNAL_CLASSES.items():
        module = ast.parse((NOVA / path).read_text())
        (tree,) = (node for node in module.body if getattr(node, "name", "") == name)
        yield from defined_in(tree)


def undeclared(sources):
    """``sources`` holds (part, text). A part may rely on the boundary's names."""
    trees = [(part, ast.parse(source)) for part, source in sources]
    ours = {name for _, tree in trees for name in defined_in(tree)}
    internal = set(novas_names()) - ours - COMMON_WORDS - OF_OSLO
    declared = {(part, name.attribute) for part, name in declarations.by_part()}
    return {
        f"{part}: {ast.unparse(node)}"
        for part, tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        if ast.unparse(node.value) not in ("self", "call")
        if node.attr in internal or _is_private(node.attr)
        if declared.isdisjoint({(part, node.attr), ("boundary", node.attr)})
    }


def _is_private(name):
    ours_to_use = OF_OSLO | OF_PYTHON
    return name.startswith("_") and not name.endswith("__") and name not in ours_to_use


class ContractTest(testtools.TestCase):
    def test_every_internal_name_that_is_used_is_declared(self):
        sources = [
            (path.relative_to(PACKAGE).parts[0], path.read_text())
            for path in PACKAGE.rglob("*.py")
        ]
        self.assertEqual(set(), undeclared(sources))

    def test_an_undeclared_use_is_found(self):
        source = "request._rg_by_id, tracker.dev_filter, tracker.rt"
        self.assertEqual(
            {"images: request._rg_by_id", "images: tracker.dev_filter"},
            undeclared([("images", source)]),
        )

    def test_a_hook_reads_only_the_arguments_that_it_declares(self):
        hooks = [
            found
            for module in declarations.modules()
            for holder in (module, *filter(inspect.isclass, vars(module).values()))
            for found in contract.hooks_of(holder)
        ]
        declared = collections.defaultdict(lambda: {"owner"})
        for name, hook in hooks:
            declared[hook].update(name.parameters)
        self.assertGreater(len(declared), 40)
        for hook, names in declared.items():
            read = set(re.findall(r"\bcall\.(\w+)", inspect.getsource(hook)))
            self.assertEqual(set(), read - names, hook)

    def test_names_and_signatures(self):
        source = nova_source.NovaSource({"example.py": inspect.getsource(Example)}.get)
        for declared, as_used, as_hooked in (
            ("method(first, second)", True, True),
            ("method(first, ...)", True, True),
            ("method(first)", True, True),
            ("method()", False, False),
            ("method(second, first)", False, False),
            ("method(first, second, third, ...)", False, False),
            ("updated(first, second)", False, True),
            ("updated(first, renamed)", False, False),
            ("decorated(first, second)", True, True),
            ("decorated(second, first)", False, False),
            ("renamed(...)", False, False),
            ("_made_later", True, True),
            ("_never_made", False, False),
        ):
            for hooked, holds in ((False, as_used), (True, as_hooked)):
                name = contract.Name.parse(f"{__name__}:Example.{declared}")
                name = dataclasses.replace(name, hooked=hooked)
                self.assertEqual(holds, name.is_in_nova(), name)
                in_source = dataclasses.replace(name, owner="example:Example")
                self.assertEqual(holds, source.has(in_source), name)

    def test_a_hook_finds_its_arguments_behind_a_new_one(self):
        class Hooks:
            @contract.hook(f"{__name__}:Example.updated(first, second)")
            def double(self, call):
                return call(second=2 * call.second)

        hooked = Example()
        patching.on_objects(Hooks(), hooked)

        self.assertEqual(
            (1, "new", 4, "last"), hooked.updated(1, "new", 2, last="last")
        )
        self.assertEqual((1, None, 4, None), hooked.updated(1, second=2))

    def test_a_hook_reads_and_replaces_arguments_however_they_were_given(self):
        class Hooks:
            @contract.hook(f"{__name__}:Example.method(first, second)")
            def swap(self, call):
                return call(first=call.second, second=call.first)

        hooked = Example()
        patching.on_objects(Hooks(), hooked)

        self.assertEqual((2, 1), hooked.method(1, 2))
        self.assertEqual((2, 1), hooked.method(second=2, first=1))
        self.assertEqual((None, 1), hooked.method(1))
        self.assertEqual((1, 2), Example().method(1, 2))
