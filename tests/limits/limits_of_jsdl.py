"""XML, JSDL and its sweeps."""

from limit_table import case, each, padded, refused

ONE_VALUE = "<Values><Value>a</Value></Values>"


def jsdl(t, posix: str = "", description: str = "", beside: str = "", *flags):
    """The root, and the five elements that it has with no arguments, have one attribute in all."""
    application = f"<POSIXApplication><Executable>/bin/true</Executable>{posix}</POSIXApplication>"
    job = f"<JobDescription><Application>{application}</Application>{description}</JobDescription>"
    text = f'<JobDefinition xmlns="http://schemas.ggf.org/jsdl/2005/11/jsdl">{job}{beside}</JobDefinition>'
    return t.read("job.jsdl", text, *flags)


def beside(text):
    return lambda t, n: jsdl(t, beside=text(n))


def sweep(t, parameters: str, values: str = ONE_VALUE, posix: str = "<Argument>a</Argument>"):
    return jsdl(t, posix, beside=f"<Sweep><Assignment>{parameters}{values}</Assignment></Sweep>")


def match(path: str) -> str:
    return f"<DocumentNode><Match>{path}</Match></DocumentNode>"


def templates(t, texts: list[str]):
    files = [t.write(f"in{index}", text) for index, text in enumerate(texts)]
    listed = "".join(f"<TemplateFile><FileName>{file}</FileName></TemplateFile>" for file in files)
    return sweep(t, f'<FileSweep>{listed}<FileToken value="T"/></FileSweep>')


def parameters(t, count: int):
    paths = "".join(match(f"//Argument[{index + 1}]") for index in range(count))
    return sweep(t, paths, posix="<Argument>a</Argument>" * count)


def loop(t, digits: int):
    return sweep(t, match("//Argument"), f'<LoopInteger start="{"1" * digits}" end="{"1" * digits}"/>')


XML = "XML: nesting; elements; attributes of an element and those around it"
refused(XML, "nested more than 32 deep", beside(lambda n: "<a>" * (n - 1) + "</a>" * (n - 1)))
refused(XML, "more than 250,000 elements", beside(lambda n: "<a/>" * (n - 5)), at=False)
refused(XML, "more than 128 attributes", beside(lambda n: "<a" + each(n - 1, ' a@=""') + "/>"))

SPACES = "XML: undeclared prefixes; a namespace"
refused(SPACES, "prefix", beside(lambda n: each(n, "<p@:a/>")))
refused(SPACES, "more than 1,024 bytes", beside(lambda n: f'<a xmlns="{"x" * n}"/>'))

DESCRIPTION = "Elements and attributes of a `JobDescription`"
refused(DESCRIPTION, "more than 20,000 elements", lambda t, n: jsdl(t, description="<a/>" * (n - 4)))

SWEEPS = "Sweeps: parameters; their places; a loop's digits"
refused(SWEEPS, "limit of 100 parameters", parameters)
refused(SWEEPS, "in 10,000 places", lambda t, n: templates(t, ["T" * n]))
refused(SWEEPS, "more than 36 digits", loop)

PATH = "A sweep's path: steps; length"
refused(PATH, "more than 16 steps", lambda t, n: sweep(t, match("/*" * n)), at=False)
refused(PATH, "more than 1,024 bytes", lambda t, n: sweep(t, match(padded(n, "//Argument[", "1]", "0"))))

TEMPLATES = "A sweep's templates; their size together"
refused(TEMPLATES, "limit of 100 templates", lambda t, n: templates(t, ["T"] * n))
refused(TEMPLATES, "512 KiB in all", lambda t, n: templates(t, [padded(n, "T")]))


@case("A `MountPoint`")
def _(t, n):
    for size in n, n + 1:
        point = padded(size, "/", filler="x")
        system = f'<Resources><FileSystem name="A"><MountPoint>{point}</MountPoint></FileSystem></Resources>'
        output = jsdl(t, '<Argument filesystemName="A">a</Argument>', system, "", "--json").is_taken()
        assert (point in output) == (size == n) == ("warning" not in output), output
