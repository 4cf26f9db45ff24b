"""The manual's links, its generated pages, and the reader that runs its examples."""

import re
import subprocess

import pytest
from installed import output
from machine import TIMEOUT_S, TOP

from tests import manual

PAGES = sorted([*TOP.glob("*.md"), *TOP.glob("docs/**/*.md")])
SOURCES = ("api", "base", "devices", "examples", "gateway", "guest-kernel", "importer")
SOURCES += ("packaging", "rootfs", "scripts", "tests", "vmm")


def outside_blocks(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", outside_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Those that stay in the checkout, each as a path and an anchor."""
    text = re.sub(r"`[^`\n]*`", "", outside_blocks(page))
    for target in re.findall(r"\]\(([^)\s]+)\)", text):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def test_every_link_and_anchor_resolves():
    known = {page: anchors(page) for page in PAGES}
    found = [(page, *link) for page in PAGES for link in links(page)]
    assert (TOP / "README.md", TOP / "docs/tutorial.md", "") in found
    broken = [
        f"{page.relative_to(TOP)}: {path.name}#{anchor}"
        for page, path, anchor in found
        if not path.exists() or (anchor and anchor not in known.get(path, ()))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_names_every_page():
    index = TOP / "docs/README.md"
    assert set(TOP.glob("docs/**/*.md")) - {path for path, _ in links(index)} == {index}


def test_each_page_that_the_code_names_exists():
    pattern = r"\bdocs/[a-z0-9/-]+\.(md|svg|png)"
    named = set(output("grep", "-rIohE", pattern, *SOURCES, cwd=TOP).split())
    assert "docs/security.md" in named
    assert [name for name in named if not (TOP / name).exists()] == []


@pytest.mark.parametrize("name", ["api.md", "cli.md"])
def test_the_generated_reference_is_current(name, tmp_path):
    output(TOP / "scripts/reference.py", tmp_path)
    is_current = (tmp_path / name).read_text() == (TOP / "docs/reference" / name).read_text()
    assert is_current, f"docs/reference/{name} is stale: run scripts/reference.py"


def follow(session, directory):
    page = (
        f"Save this as `note`:\n\n```text\nit's $here\n```\n\nThen:\n\n```console\n{session}\n```\n"
    )
    options = {"cwd": directory, "stderr": subprocess.DEVNULL}
    with manual.Reader(["bash"], directory, TIMEOUT_S, **options) as reader:
        reader.follow(manual.steps_in(page))


def test_the_reader_saves_files_and_keeps_the_shells_state(tmp_path):
    follow("$ n=3\n$ seq $n; cat note\n1\n…\nit's …\n$ false  # fails\n$ echo $n >n", tmp_path)
    assert [(tmp_path / name).read_text() for name in ("note", "n")] == ["it's $here\n", "3\n"]


@pytest.mark.parametrize("session", ["$ false", "$ true  # fails", "$ seq 2\n1", "$ echo a\nb…"])
def test_the_reader_fails_where_the_page_is_wrong(session, tmp_path):
    with pytest.raises(AssertionError, match=re.escape(session.splitlines()[0])):
        follow(session, tmp_path)
