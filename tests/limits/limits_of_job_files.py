"""Job files: all of them, TOML, batch scripts, RSL and JDL."""

from limit_table import case, each, names, padded, refused


def toml(text):
    return lambda t, n: t.read("job.toml", 'command = "true"\n' + text(n))


def rsl(text, name="job.rsl"):
    return lambda t, n: t.read(name, text(n))


def jdl(text):
    return lambda t, n: t.read("job.jdl", f'[Executable = "/bin/true"; {text(n)}]')


def parametric(count: int, more: str = "") -> str:
    return f'JobType = "Parametric"; Parameters = {count}; StdOutput = "_PARAM_"; {more}'


def collection(t, count: int, node: str):
    return t.read("job.jdl", f'[Type = "collection"; Nodes = {{{each(count, node, ",")}}}]')


def named_files(t, size: int):
    t.write("lines", padded(65_536, "x", "\n") * 64)
    t.write("last", "x")
    jobs = '[[job]]\neach-line = "lines"\n' * (size >> 22) + '[[job]]\neach-line = "last"\n'
    return t.read("job.toml", 'command = "true"\n' + jobs)


def dependencies(count: int) -> str:
    """The default holds for every job but the last."""
    return f"after = {names(1000)}\n" + "[[job]]\n" * (count // 1000) + f"[[job]]\nafter = {names(count % 1000)}\n"


def node_files(t, size: int):
    t.write("node.jdl", padded(size // 4 + 1, '[Executable = "/bin/true"]'))
    return collection(t, 4, '[File = "node.jdl"]')


def repeated_variable(size: int) -> str:
    return f'&(rsl_substitution=(V "{"x" * 65_536}"))(executable=/bin/true)(arguments={"$(V) " * (size >> 16)})'


def repeated_reference(size: int) -> str:
    return f'V = "{"x" * 65_536}"; InputSandbox = {{{",".join(["V"] * -(-size // 65_536))}}}'


def chain(count: int) -> str:
    """`Arguments` is the first of them."""
    return "".join(f"A{index} = A{index + 1}; " for index in range(2, count)) + f'A{count} = "x"; Arguments = A2'


FILE = "A file; all the files that it names"
refused(FILE, "larger than 4 MiB", lambda t, n: t.read("job.toml", padded(n, 'command = "true"\n#')))
refused(FILE, "more than 64 MiB", named_files, at=False)

JOBS = "Its jobs; their size together"
refused(JOBS, "at most 100,000 jobs", jdl(parametric), at=False)
refused(JOBS, "more than 256 MiB", jdl(lambda n: parametric(n >> 16, f'Arguments = "{"x" * 65_536}"')), at=False)

TOML = "TOML: nesting; dependencies"
refused(TOML, "nested more than 80 deep", toml(lambda n: f"tag = {'[' * n}{']' * n}"), at=False)
refused(TOML, "at most 1,000,000 dependencies", toml(dependencies), at=False)

SCRIPT = "A batch script's options"
refused(SCRIPT, "at most 1,000 options", lambda t, n: t.read("job.sh", "#!/bin/sh\n" + "#SBATCH -J a\n" * n + "true"))

RSL = "RSL: open parentheses; relations; values with variables replaced"
refused(RSL, "at most 32 parentheses", rsl(lambda n: f"&(executable=/bin/true)(a={'(' * (n - 1)}b{')' * n}"))
refused(RSL, "at most 100,000 relations", rsl(lambda n: "&" + "(executable=a)" * n), at=False)
refused(RSL, "more than 16 MiB", rsl(repeated_variable), at=False)

MULTI = "A multi-request: parts; jobs in xRSL"
refused(MULTI, "at most 16 parts", rsl(lambda n: "+" + "(&(executable=/bin/true))" * n))
refused(MULTI, "at most 10,000 jobs", rsl(lambda n: "+" + "(&(executable=/bin/true))" * n, "job.xrsl"), at=False)

JDL = "JDL: open ads and lists; attributes in a chain of references; values with those followed"
refused(JDL, "at most 32 ads and lists", jdl(lambda n: f"A = {'{' * (n - 1)}{'}' * (n - 1)}"))
refused(JDL, "through 64 others", jdl(chain))
refused(JDL, "more than 32 MiB", jdl(repeated_reference), at=False)

NODES = "A collection or DAG: nodes; their files; a node's name"
refused(NODES, "at most 10,000 nodes", lambda t, n: collection(t, n, '[Executable = "/bin/true"]'), at=False)
refused(NODES, "more than 8 MiB in all", node_files, at=False)
refused(
    NODES, "at most 255 bytes", lambda t, n: collection(t, 1, f'[Executable = "/bin/true"; NodeName = "{"x" * n}"]')
)


@case("Its warnings")
def _(t, n):
    output = jdl(lambda count: " = 1; ".join(names(count, "Unknown@")) + " = 1")(t, n + 2).is_taken()
    assert output.count("warning:") == n + 1 and "2 more warnings are not shown" in output
