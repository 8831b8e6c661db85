"""The sources keep to the architecture page, and the docs' links lead somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORE = ROOT / "oneflow"


def includes():
    """Each source file of the core, relative to it, with each header that it names."""
    return [
        (path.relative_to(CORE).as_posix(), header)
        for path in CORE.rglob("*")
        if path.suffix in (".cpp", ".h", ".cuh", ".def")
        for header in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE)
    ]


def folder_of(path):
    return path.removeprefix("oneflow/").partition("/")[0]


def test_a_folder_includes_only_those_listed_above_it():
    section = (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
    order = re.findall(r"^\| `(\w+)/", section, re.MULTILINE)
    assert sorted(order) == sorted(path.name for path in CORE.iterdir() if path.is_dir())
    breaches = [
        (source, header)
        for source, header in includes()
        if ".." in header
        or (
            header.startswith("oneflow/")
            and order.index(folder_of(header)) > order.index(folder_of(source))
        )
    ]
    assert breaches == []


def test_python_and_cuda_stay_in_their_folders():
    homes = {
        r"Python\.h|pybind11/": "api/python/",
        r"oneflow/\w+/cuda/|cuda|cublas|cudnn|nvrtc|nccl": "/cuda/",
    }
    breaches = [
        (source, header)
        for source, header in includes()
        for pattern, home in homes.items()
        if re.match(pattern, header) and home not in source
    ]
    assert breaches == []


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def test_links_resolve_and_the_readme_lists_every_page():
    readme, pages = ROOT / "README.md", set(ROOT.glob("docs/*.md"))
    broken = [
        (page.name, target.name, anchor)
        for page in (readme, *pages)
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []
    assert pages - {target for target, _ in links(readme)} == set()
