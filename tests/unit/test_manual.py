"""The manual keeps up with the code."""

import pathlib
import re

import testtools

ROOT = pathlib.Path(__file__).parents[2]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


class ManualTest(testtools.TestCase):
    def test_every_link_leads_somewhere(self):
        broken = []
        pages = [*ROOT.glob("docs/*.md"), *ROOT.glob("deploy/**/*.md")]
        for page in [ROOT / "README.md", *pages]:
            for path, anchor in re.findall(
                r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()
            ):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual([], broken)
