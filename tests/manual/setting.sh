# What the settings of pages.toml are made of. A page's shell reads it first, in an empty HOME.
set -eo pipefail
top=${HOME%/*}
echo fail-with-body >.curlrc

# The page's command.
it() { eval "$it"; }

# exits CODE COMMAND...
exits() {
    local code=0
    "${@:2}" || code=$?
    [ $code = "$1" ] || { echo "it exited with $code, and not $1"; false; }
}

await() { until "$@" &>/dev/null; do sleep 0.05; done; }

# Puts the page's command in the background, and returns once the arguments succeed.
serve() {
    it &
    served=$!
    until "$@" &>/dev/null; do kill -0 $served && sleep 0.05 || return; done
}

# Moves to another host, or another user's account: all that xjob keeps is apart.
on() {
    [ "$XJOB_HOME" = "$top/$1" ] || unset XJOB_URL XJOB_TOKEN
    export XJOB_HOME=$top/$1
}

# program FILE CODE
program() { printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"; }

programs() { for name; do program "$name" 'echo "$0" "$@"'; done; }

makefile() { printf 'all:\n\techo built\n' >Makefile; }

# A summary that any run of the Makefile is within the budget of.
baseline() {
    xjob run --quiet --summary measured.json -- make
    jq '.totals.cpu_s = 1000' measured.json >baseline.json
}

# `./train` has a loss, and goes on until the file `trained` exists.
trainer() { program train 'xjob metric set loss 0.5; until [ -e trained ]; do sleep 0.05; done'; }
is_training() { xjob metric get loss --job train && [ "$(xjob status train)" = running ]; }
training() { trainer; xjob run -- ./train & await is_training; }

# Slurm's, as far as xjob sees it: two tasks of the job 4711.
srun_stand_in() {
    program "$top/bin/srun" 'export SLURM_JOB_ID=4711 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2
        task() { SLURM_PROCID=$1 sh -c "shift; SLURM_TASK_PID=\$\$ exec \"\$@\"" task "$@"; }
        task 0 "$@" & task 1 "$@" && wait $!'
}

# The cluster `hpc`, as plain processes on this host. A page adds its Slurm with no gateway, and then it becomes that.
here=(--driver fork --folder "$top/driven" --program "$top/bin/xjob" --allow-root)
hpc_is_here() { xjob cluster set hpc "${here[@]}" --ssh none --gateway "$HOSTNAME"; }

nodes_are_up() { [ "$(xjob nodes --json | jq 'map(select(.state == "up")) | length')" -ge "$1" ]; }

# agents COUNT CPUS FLAG...
agents() {
    for number in $(seq "$1"); do
        (
            [ -z "$XJOB_URL" ] || XJOB_URL=$(join_token)
            XJOB_TOKEN= exec xjob agent --name "n$number" --mem 16G --allow-root --cpus "${@:2}"
        ) &
    done
    for number in $(seq "$1"); do await xjob nodes show "n$number"; done
}

files=$top/head/server
join_token() { cat "$files/join-token"; }
is_healthy() { curl --cacert "$files/ca.pem" "${1:-https}://localhost:7427/healthz"; }

# Starts one with TLS, and leaves the shell as its administrator's on another host.
server() {
    on head
    xjob server --tls --json >"$top/server.json" &
    await is_healthy
    await test -s "$top/server.json"
    on desk
    export XJOB_URL=$(jq -r .url "$top/server.json") XJOB_TOKEN=$(cat "$files/admin-token")
    cp "$files/ca.pem" .
}

# A submission succeeds whatever becomes of its job, so this sees each to its end. A page may cancel some.
no_job_fails() {
    for job in $(xjob ps --all --json | jq -r '.[].id'); do
        xjob wait "$job" --quiet || [ "$(xjob status "$job")" = cancelled ] || { xjob show "$job"; xjob logs "$job"; false; }
    done
}
