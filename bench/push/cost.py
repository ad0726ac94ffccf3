"""cost.py BURSTS CALLS push|lookup|statsd PORT: prints the mean nanoseconds of a call, the loop around it included."""

import sys
import time
import timeit

import statsd  # type: ignore[import-untyped, import-not-found, unused-ignore]
import xjob

STATEMENTS = {
    "push": "gauge.set(0.25)",
    "lookup": "xjob.gauge('value').set(0.25)",
    "statsd": "client.gauge('value', 0.25)",
}


def main(bursts: int, calls: int, kind: str, port: int) -> None:
    if not xjob.in_job():
        sys.exit("not in a job")
    names = {"xjob": xjob, "gauge": xjob.gauge("value"), "client": statsd.StatsClient("127.0.0.1", port)}
    timer, spent = timeit.Timer(STATEMENTS[kind], globals=names), 0.0
    for _ in range(bursts):
        spent += timer.timeit(calls)
        time.sleep(0.02)
    if xjob.dropped():
        sys.exit("pushes were dropped")
    print(spent * 1e9 / bursts / calls)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
