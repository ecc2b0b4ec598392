"""The manual keeps up with the code."""

import ast
import pathlib
import re

import testtools

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [
    page
    for pattern in ("*.md", "docs/**/*.md", "deploy/**/*.md")
    for page in ROOT.glob(pattern)
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def strings_in(source):
    """Those that an operator may see, which docstrings are not."""
    nodes = list(ast.walk(ast.parse(source.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = {node for node in nodes if isinstance(node, ast.Constant)}
    return [str(node.value) for node in constants - docstrings]


class ManualTest(testtools.TestCase):
    def test_every_link_leads_somewhere(self):
        broken = []
        for page in PAGES:
            for path, anchor in re.findall(
                r"\]\(([^)#:]*)#?([\w-]*)\)", page.read_text()
            ):
                target = page.parent / path if path else page
                if not target.exists() or (anchor and anchor not in anchors(target)):
                    broken.append(f"{page.name}: {path}#{anchor}")
        self.assertEqual([], broken)

    def test_nothing_asks_for_sighup(self):
        """It wedges nova-compute 34. Only the page that says so may name it."""
        texts = {page: page.read_text() for page in PAGES}
        for source in ROOT.glob("nova_pcicare/**/*.py"):
            texts[source] = " ".join(strings_in(source))
        naming = {name for name, text in texts.items() if re.search(r"HUP\b", text)}
        self.assertEqual({ROOT / "docs/reference/releases.md"}, naming)
