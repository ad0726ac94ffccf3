executor: cluster-generic
cluster-generic-submit-cmd: >-
  xjob submit --name {name} --tag snakemake
  --cpus {threads} --mem {resources.mem_mb}M --time {resources.runtime}m --
cluster-generic-status-cmd: status
cluster-generic-cancel-cmd: cancel
default-resources:
  mem_mb: 1000
  runtime: 60
jobs: 100
