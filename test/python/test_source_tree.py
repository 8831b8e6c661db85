"""The sources keep to the architecture page, and the docs' links lead somewhere."""

import ast
import graphlib
import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORE = ROOT / "oneflow"
PACKAGE = ROOT / "python/oneflow"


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


def folders_section():
    return (ROOT / "docs/architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]


def test_a_folder_includes_only_those_listed_above_it():
    order = re.findall(r"^\| `(\w+)/", folders_section(), re.MULTILINE)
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


def python_order():
    rows = folders_section().split("| Python folders |")[1].splitlines()[2:]
    return [name for row in rows if row for name in re.findall(r"`([\w.]+)`", row.split("|")[1])]


def imported_by(node, offers_names):
    """The dotted names below a syntax node. What a module only offers on demand is left out."""
    match node:
        case ast.FunctionDef(name="__getattr__", args=ast.arguments(args=[_])):
            return
        case ast.If(test=ast.Name(id="TYPE_CHECKING")) if offers_names:
            return
        case ast.Import(names=names):
            yield from (each.name for each in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            assert level == 0, "imports are absolute"
            yield from (f"{module}.{each.name}" for each in names)
        case ast.Call(func=ast.Attribute(attr="import_module"), args=[ast.Constant(value=name)]):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from imported_by(child, offers_names)


def python_imports():
    """Each file of the package with each that it imports, as tuples such as ("nn", "__init__")."""
    files = {
        path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")
    }
    apart = [tuple(name.split(".")) for name in python_order() if "." in name]

    def file_of(parts):
        found = [each for each in (parts, (*parts, "__init__")) if each in files]
        return found[0] if found else file_of(parts[:-1])

    def placed(file):
        return (".".join(file[:2]), *file[2:]) if file[:2] in apart else file

    for file, path in files.items():
        source = path.read_text()
        offers_names = file[-1] == "__init__" and "def __getattr__(name" in source
        for name in imported_by(ast.parse(source), offers_names):
            root, *parts = name.split(".")
            if root == "oneflow" and parts[:1] != ["_C"]:
                yield placed(file), placed(file_of(tuple(parts)))


def test_the_members_of_a_python_folder_form_no_cycle():
    # It translates the names in a pickle, which may be any of the public ones.
    reflection = ("serialization", "_modules"), ("__init__",)
    needs = defaultdict(set)
    for file, imported in set(python_imports()) - {reflection}:
        if file != imported:
            depth = next(i for i in range(len(file)) if file[i] != imported[i]) + 1
            needs["/".join(file[:depth])].add("/".join(imported[:depth]))
    assert len(needs) > 100
    graphlib.TopologicalSorter(needs).prepare()


def test_a_python_folder_imports_only_those_listed_before_it():
    order = python_order()
    folders = [path.parent.name for path in PACKAGE.glob("*/__init__.py")]
    assert sorted(folders) == sorted(name for name in order if "." not in name)
    breaches = [
        (file, imported)
        for file, imported in python_imports()
        if {file[0], imported[0]} <= set(order) and order.index(imported[0]) > order.index(file[0])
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


def test_no_two_kernels_share_a_name():
    """The CUDA library would refuse to load, which a machine without a GPU does not notice."""
    sources = (path.read_text() for path in CORE.rglob("*") if path.suffix in (".cpp", ".h"))
    names = re.findall(r'KernelSpec k\w+\{\s*"(\w+)"', "".join(sources))
    assert len(names) == len(set(names)) > 50
