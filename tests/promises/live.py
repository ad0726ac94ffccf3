"""The fields that each command with `--json` prints, against a server with a node and a running job."""

import json
import re
from pathlib import Path

from machine import Machine
from surfaces import leaves

FILES = {
    "app.toml": 'name = "app"\nparameters.size = { type = "integer", default = 1 }\njob.command = ["true"]\n',
    "even.lua": "function rank(job, node) return 1 end",
}
# Each runs in turn. Those with --json are recorded under the words before their first argument.
STEPS = """
xjob whoami --json
xjob doctor --json
xjob user set $(id -un) --email me@example.org --groups lab --account $(id -un)
xjob user list --json
xjob credential create --json
xjob credential list --json
xjob submit --name first --json --wait --stage-out out --on 'x > 1' -- sh -c 'xjob metric set x 2; echo a | tee out'
xjob wait first --json
xjob status first --json
xjob logs first --json
xjob events first --json
xjob watch first --json
xjob fetch first --json
xjob hosts first --json
xjob compare first first --budget wall=+1% --json
xjob share first --read group:lab --json
xjob usage --json
xjob submit --name barrier --wait -- sh -c 'xjob barrier here --value 1 --json > barrier' > /dev/null; cat barrier
xjob submit --name live -- sh -c 'xjob metric set x 1; xjob metric buffer x; xjob metric set x 2; : > ready; sleep 120'
until test -e ready && xjob metric get x --job live; do sleep 0.05; done
xjob rule add live 'x > 5' --json
xjob rule list live --json
xjob metric drain x --job live --json
xjob metric get x --job live --json
xjob metric list --job live --json
xjob param set live rate 1
xjob param get live rate --json
xjob param list live --json
xjob ps live --level job --json
xjob cancel live; xjob wait live || true
xjob submit --name large --cpus 3 -- true
xjob why large --json
xjob cancel large
xjob nodes --json
xjob nodes show node --json
xjob nodes rule add 'silent => notify'
xjob nodes rule list --json
xjob limits --json
xjob reserve create --name slot --time 1h --json
xjob reserve grow slot --time 1h --json
xjob reserve shrink slot --time 1h --json
xjob reserve list --json
xjob script load policy even.lua --json
xjob script show even --json
xjob script list --json
xjob console --json --execute 'return {a = 1}'
xjob app import app.toml --json
xjob app list --json
xjob app show app --json
xjob app export app --json
xjob app run app --wait --json
xjob cluster drivers --json
xjob cluster add far --driver fork --gateway manual --json
xjob cluster set far --cpus 1 --json
xjob cluster show far --json
xjob cluster list --json
xjob notify add --on failed --tag never --json
xjob notify list --json
XJOB_URL=$JOIN xjob gc --json
"""
# Their keys depend on the machine.
OPEN_MAPS = re.compile(r"\.(attributes|node_metrics|totals|now|cgroup|figures)\.")


def start(machine: Machine) -> dict:
    """Returns what the server has printed."""
    mail = 'printf \'[smtp]\\nhost = "127.0.0.1"\\nport = 1\\nfrom = "xjob@example.org"\\n\''
    machine.sh(f"xjob server init && {mail} >> home/server/server.toml")
    server = machine.start("xjob server --listen 127.0.0.1:0 --nats-listen 127.0.0.1:0 --json")
    ready = json.loads(server.stdout.readline())
    machine.start("xjob agent --name node --cpus 2 --allow-root", XJOB_URL=ready["join_token"])
    token = Path(ready["admin_token_file"]).read_text().strip()
    machine.variables.update(XJOB_URL=ready["url"], XJOB_TOKEN=token, JOIN=ready["join_token"])
    return ready


def fields(machine: Machine, ready: dict) -> set[str]:
    for name, text in FILES.items():
        (machine.folder / name).write_text(text)
    printed = {
        "xjob server": [ready],
        "xjob server init": machine.documents("XJOB_URL= XJOB_HOME=other xjob server init --json"),
    }
    for step in STEPS.strip().splitlines():
        if "--json" in step:
            printed[step] = machine.documents(step)
        else:
            machine.sh(step)
    paths = {(step, path) for step, documents in printed.items() for path, _ in leaves(documents)}
    return {f"{step}: {path or '.'}" for step, path in paths if not OPEN_MAPS.search(path)}
