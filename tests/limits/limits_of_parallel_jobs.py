"""Ranks, `xjob barrier`, `xjob rsh` and PMI."""

from limit_table import case, flags, refused


def barrier(t, *arguments):
    return t.xjob("run", "--quiet", "--", "sh", "-c", '"$PROGRAM" barrier "$@"', "sh", *arguments)


def launch(t, script: str):
    return t.finish("--name=launcher", "--mpi=plain", "--launcher=sh -c", "--", script)


def pmi(t, requests: str):
    """Sends them as a rank, and reads an answer to each."""
    script = 'while read -r line; do echo "$line" >&$PMI_FD; read -r _ <&$PMI_FD || exit; done <requests'
    t.write("requests", requests)
    return t.finish("--mpi=mpich", "--", "bash", "-c", script)


def put(size: int) -> str:
    """Each pair counts 8 bytes more than its key and value."""
    sizes = [1024] * (size // 1024 - 1) + [1024 + size % 1024]
    return "".join(f"cmd=put key=k value={'x' * (size - 9)}\n" for size in sizes)


refused("Ranks or nodes; parts", "1..=1000", lambda t, n: t.submit(f"--ranks={n}"))
refused("Ranks or nodes; parts", "at most 16 parts", lambda t, n: t.submit(*flags(n, "--part", "--ranks 1")))
refused("A barrier's name; value", "1 to 255 bytes", lambda t, n: barrier(t, "x" * n))
refused("A barrier's name; value", "at most 4,096 bytes", lambda t, n: barrier(t, "b", "--value", "x" * n))
refused("A command of `rsh`", "longer than 96 KiB", lambda t, n: launch(t, f'"$XJOB_RSH" n1 "#{"x" * (n - 1)}"'))

PMI = "A rank's PMI request; what it publishes at once"
refused(PMI, "over 4,096 bytes", lambda t, n: pmi(t, "cmd=get_appnum".ljust(n - 1, " ")[:-1] + "x\n"))
refused(PMI, "over 96 KiB at once", lambda t, n: pmi(t, put(n)))


@case("What it returns of each stream")
def _(t, n):
    output = launch(t, f'"$XJOB_RSH" n1 head -c {n + 1} /dev/zero >returned').is_taken()
    assert (t.folder / "returned").stat().st_size == n and output.count("\0") == 1
