"""Fits a cubic to noisy points by gradient descent. It has no stopping test of its own, so give it one:

xjob run --on 'loss < 0.01 => cancel' -- python examples/train.py
"""

import random

import xjob

EPOCHS = 1_000_000
RATE = 0.2
TRUTH = [0.5, -2.0, 1.0, 3.0]


def predict(weights: list[float], features: list[float]) -> float:
    return sum(weight * feature for weight, feature in zip(weights, features, strict=True))


def main() -> None:
    chance = random.Random(1)
    points = [chance.uniform(-1, 1) for _ in range(500)]
    inputs = [[point**power for power in range(len(TRUTH))] for point in points]
    targets = [predict(TRUTH, features) + chance.gauss(0, 0.05) for features in inputs]

    loss = xjob.gauge("loss", description="Mean squared error")
    weights = [0.0] * len(TRUTH)
    for _ in range(EPOCHS):
        with xjob.region("epoch"):
            errors = [predict(weights, features) - target for features, target in zip(inputs, targets, strict=True)]
            for index in range(len(weights)):
                slope = sum(2 * error * features[index] for error, features in zip(errors, inputs, strict=True))
                weights[index] -= RATE * slope / len(errors)
            loss.set(sum(error**2 for error in errors) / len(errors))


if __name__ == "__main__":
    main()
