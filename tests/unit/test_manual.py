"""The manual keeps up with the code."""

import importlib
import pathlib
import re

import testtools

ROOT = pathlib.Path(__file__).parents[2]


def private_nova_names():
    for path in sorted(ROOT.glob("nova_pcicare/*/nova_contract.py")):
        module = importlib.import_module(f"nova_pcicare.{path.parent.name}.{path.stem}")
        for name, value in vars(module).items():
            if name.isupper() and not name.startswith("_"):
                yield from [value] if isinstance(value, str) else value


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


class ManualTest(testtools.TestCase):
    def test_it_lists_every_private_nova_name(self):
        page = (ROOT / "docs/architecture.md").read_text()
        names = {re.split("[.:]", name)[-1] for name in private_nova_names()}
        self.assertIn("_claim_instance", names)
        self.assertEqual(set(), names - set(re.findall(r"`(\w+)`", page)))

    def test_every_link_leads_somewhere(self):
        broken = []
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
            for path, anchor in re.findall(
                r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()
            ):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual([], broken)
