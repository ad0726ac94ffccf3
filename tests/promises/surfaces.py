"""What programs rely on, as sets of lines: flags, routes, JSON fields and the SDKs' symbols."""

import ast
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from machine import REPOSITORY, XJOB


def commands(path=()):
    """From the help of this command and of those below it."""
    text = subprocess.check_output([XJOB, *path, "-h"], text=True)
    sections = dict(re.findall(r"(?m)^(\w[\w ]*):\n((?:  .*\n)+)", text))
    name, lines = " ".join(("xjob", *path)), set()
    # What the usage has outside brackets is required, so a line goes when more becomes so.
    needs = re.sub(r" ?\[.*?\]+(\.\.\.)?", "", re.search(r"Usage: (.*)", text)[1].removeprefix(name))
    lines.add(f"{name} needs{needs or ' nothing'}")
    entries = "".join(body for title, body in sections.items() if title != "Commands")
    for entry in re.split(r"\n(?= {2,6}[-<\[])", entries):
        form, _, about = re.sub(r"\n +", "  ", entry.strip()).partition("  ")
        spellings = form.split(", ") if form else []
        lines.update(f"{name} {spelling}" for spelling in spellings)
        for values in re.findall(r"\[possible values: (.*?)\]", about):
            lines.update(f"{name} {spellings[-1]} = {value}" for value in values.split(", "))
    below = [(*path, word) for word in re.findall(r"(?m)^  (\S+)", sections.get("Commands", "")) if word != "help"]
    with ThreadPoolExecutor(2) as pool:
        return {line for line in lines.union(*pool.map(commands, below)) if not line.endswith((" -h", " --help"))}


def leaves(value, path=""):
    """Each path to a plain value, with that value. Lists add no step, so their order does not matter."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from leaves(part, f"{path}.{key}")
    elif isinstance(value, list):
        for part in value:
            yield from leaves(part, path)
    if not isinstance(value, dict | list) or not value:
        yield path, value


def routes(document):
    def is_prose(path):
        return re.search(r"(?<!\.properties)\.(description|summary|title)$", path)

    lines = set()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            parameters = {parameter["name"]: parameter for parameter in operation.get("parameters", [])}
            found = leaves({**operation, "parameters": parameters})
            lines.update(f"{method.upper()} {path} {at[1:]} = {value}" for at, value in found if not is_prose(at))
    lines.update(f"{at[1:]} = {value}" for at, value in leaves(document["components"]["schemas"]) if not is_prose(at))
    return {line for line in lines if not line.endswith((" = {}", " = []"))}


def rust(folder):
    """The lint `unreachable_pub` sees to it that all that is `pub` is exported."""
    sources = {path.stem: path.read_text() for path in (REPOSITORY / folder).glob("*.rs")}
    hidden = re.findall(r"#\[doc\(hidden\)\]\npub mod (\w+)", sources["lib"])
    for text in (text for module, text in sources.items() if module not in hidden):
        text = re.sub(r"(?m)^ *//.*\n", "", text.partition("#[cfg(test)]")[0])
        text = re.sub(r"#\[doc\(hidden\)\]\s*pub ", "", text)
        for names in re.findall(r"(?m)^pub use \w+::([^;]*)", text):
            yield from (f"use {name}" for name in re.findall(r"\w+", names))
        for traits, name in re.findall(r"#\[derive\((.*)\)\]\n(?:#.*\n)*pub (?:struct|enum) (\w+)", text):
            yield from (f"impl {trait} for {name}" for trait in traits.split(", "))
        yield from re.findall(r"(?m)^(impl.* for .*?) \{", text)
        for head, body in re.findall(r"(?ms)^(pub (?:struct|enum|fn) .*?|impl.*?)(?:;| \{\}| \{(\n.*?)^\})", text):
            head = " ".join(head.split())
            yield from [head] * head.startswith("pub")
            member = (
                r"(?m)^    (\w.*?)(?:,| \{)$"
                if "pub enum" in head
                else r"(?ms)^    (pub fn .*?(?= \{$)|pub \w+: .*?(?=,$))"
            )
            yield from (f"{head}: {' '.join(found.split())}" for found in re.findall(member, body))


def c():
    header = re.sub(r"(?s)/\*.*?\*/", "", (REPOSITORY / "sdk/c/include/xjob.h").read_text())
    shapes = r"(?m)XJOB_\w+ = \d+|^typedef struct[^}]*\}|^\w[\w ]* xjob_\w+\([^)]*\)"
    yield from (" ".join(found.split()) for found in re.findall(shapes, header))
    library = ["nm", "--dynamic", "--defined-only", "--just-symbols", REPOSITORY / "target/debug/libxjob.so"]
    yield from (f"libxjob.so {name}" for name in subprocess.check_output(library, text=True).split())


def fortran():
    text = re.sub(r"&\n", "", (REPOSITORY / "sdk/c/xjob.f90").read_text())
    for names in re.findall(r"public :: (.*)", text):
        yield from (name.strip() for name in names.split(","))
    for generic, names in re.findall(r"interface (xjob_\w+)\n *module procedure (.*)", text):
        yield from (f"{generic}: {name.strip()}" for name in names.split(","))
    yield from re.findall(r"(?:function|subroutine) (xjob_\w+\(.*?\))", text)


def python_names(nodes, prefix):
    for node in nodes:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            yield from (f"{prefix} exports {name}" for name in ast.literal_eval(node.value))
        elif not isinstance(node, ast.ClassDef | ast.FunctionDef) or re.fullmatch(r"_[^_].*", node.name):
            continue
        elif isinstance(node, ast.ClassDef):
            yield f"{prefix}.{node.name}"
            yield from python_names(node.body, f"{prefix}.{node.name}")
        else:
            name, given = f"{prefix}.{node.name}", node.args
            ordered = [*given.posonlyargs, *given.args]
            yield f"{name} needs {len(ordered) - len(given.defaults)}"
            yield from (f"{name} takes {it.arg} as {place}" for place, it in enumerate(ordered) if it.arg != "self")
            yield from (f"{name} takes {it.arg}" for it in given.kwonlyargs)


def python():
    root = REPOSITORY / "sdk/python/python"
    for path in [*root.rglob("*.py"), *root.rglob("*.pyi")]:
        yield from python_names(ast.parse(path.read_text()).body, ".".join(path.parent.relative_to(root).parts))


def symbols():
    sdks = {
        "xjob": rust("sdk/rust/src"),
        "xjob-client": rust("client/src"),
        "C": c(),
        "Fortran": fortran(),
        "Python": python(),
    }
    return {f"{name}: {line}" for name, lines in sdks.items() for line in lines}
