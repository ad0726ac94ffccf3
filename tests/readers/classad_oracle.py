"""Evaluates expressions with HTCondor's bindings.

Reads {"job": AD, "node": AD, "expressions": [...]} and prints a list of results, with null for bad syntax.
"""

import json
import math
import sys

import classad2
import htcondor2  # noqa: F401 (it registers split and the like)


def tagged(ad: classad2.ClassAd, path: str) -> object:
    """Parts are read by their path, as the bindings hand them out unevaluated and without their scope."""
    value = classad2.ExprTree(path).eval(ad)
    if isinstance(value, classad2.Value):
        return value.name.lower()
    if isinstance(value, classad2.ClassAd):
        return {"ad": {name: tagged(ad, f"{path}.{name}") for name in value}}
    if isinstance(value, list):
        return [tagged(ad, f"{path}[{index}]") for index in range(len(value))]
    if isinstance(value, float):
        return {"real": value if math.isfinite(value) else str(value)}
    return {"text": value} if isinstance(value, str) else value


def main() -> None:
    given = json.load(sys.stdin)
    # A bare name reads the node first, and then the job.
    ad = classad2.ClassAd(given["job"] | given["node"])
    ad["my"] = classad2.ClassAd(given["job"])
    ad["other"] = classad2.ClassAd(given["node"])
    results: list[object] = []
    for expression in given["expressions"]:
        try:
            ad["result"] = classad2.ExprTree(expression)
        except classad2.ClassAdException:
            results.append(None)
        else:
            results.append(tagged(ad, "result"))
    json.dump(results, sys.stdout)


main()
