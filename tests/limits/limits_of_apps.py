"""Applications' templates."""

import base64

from limit_table import counted, each, padded, refused

JOB = '[job]\ncommand = ["true"]\n'


def template(text):
    return lambda t, n: t.xjob("app", "import", t.write("app.toml", text(n)))


def with_more(text):
    return template(lambda n: f'name = "a"\n{JOB}{text(n)}')


def picture(size: int) -> str:
    return f'[[picture]]\ncaption = "a"\nbase64 = "{base64.b64encode(b"GIF89a".ljust(size)).decode()}"\n'


def run(t, value: str, job: str):
    file = t.write("app.toml", f'name = "a"\n[parameters]\nv = {{}}\n{JOB}{job}')
    return t.xjob("app", "run", file, f"v={value}", "--dry-run")


def add(t, index: int):
    return t.http("POST", "apps", {"source": f'name = "a{index}"\n{JOB}'})


counted("Applications", "at most 200 applications", add, own_site=True)
refused("A template", "at most 768 KiB", template(lambda n: padded(n, f'name = "a"\n{JOB}#')))

PARTS = "Its jobs; parameters; site values; actions"
refused(PARTS, "1 to 100 jobs", template(lambda n: 'name = "a"\n' + '[[job]]\ncommand = ["true"]\n' * n))
refused(PARTS, "at most 100 parameters", with_more(lambda n: each(n, "[parameters.p@]\n")))
refused(PARTS, "at most 100 values", with_more(lambda n: "[site]\n" + each(n, 's@ = "x"\n')))
refused(PARTS, "at most 100 actions", with_more(lambda n: each(n, '[actions.a@]\nsignal = "USR1"\n')))
refused("Its pictures; each", "at most 8 pictures", with_more(lambda n: picture(10) * n))
refused("Its pictures; each", "at most 256 KiB", with_more(picture))

NAMES = "A name in it; its title or version"
refused(NAMES, "up to 64 ASCII letters", template(lambda n: f'name = "{"x" * n}"\n{JOB}'))
refused(NAMES, "at most 255 bytes", template(lambda n: f'name = "a"\ntitle = "{"x" * n}"\n{JOB}'))

VALUES = "A value; all the places where values stand"
refused(VALUES, "at most 64 KiB", lambda t, n: run(t, "x" * n, 'env.A = "{{v}}"'))
refused(VALUES, "over 4 MiB", lambda t, n: run(t, "x" * 4096, f'env.A = "{"{{v}}" * -(-n // 4096)}"'), at=False)
