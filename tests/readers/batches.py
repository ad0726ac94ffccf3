"""Unpacks a batch of samples from the description in docs/formats.md alone."""

from itertools import accumulate

UNITS = (10_000_000, 4096, 1024, 1000, 1)


def signed(zigzag: int) -> int:
    return zigzag >> 1 ^ -(zigzag & 1)


class Bits:
    def __init__(self, packed: bytes) -> None:
        self.rest = int.from_bytes(packed, "little")

    def take(self, width: int) -> int:
        self.rest, taken = divmod(self.rest, 1 << width)
        return taken

    def count(self) -> int:
        zeros = 0
        while not self.take(1):
            zeros += 1
        return (1 << zeros | self.take(zeros)) - 1

    def column(self, size: int) -> list[int]:
        unit, order, length = UNITS[self.take(3)], self.take(2), self.take(7)
        residues: list[int] = []
        for place in range(size):
            length += signed(self.count()) if place else 0
            residues.append(1 << length - 1 | self.take(length - 1) if length else 0)
        if order:
            changes = map(signed, residues[1:])
            residues = list(accumulate(accumulate(changes) if order == 2 else changes, initial=residues[0]))
        return [number * unit for number in residues]


def rows(packed: bytes) -> list[tuple[int, int, int, dict[int, int]]]:
    """Each has its time, process, thread, and values by metric."""
    bits, metric = Bits(packed), -1
    size = bits.count()
    times, processes, threads = (bits.column(size) for _ in range(3))
    values: list[dict[int, int]] = [{} for _ in times]
    for _ in range(bits.count()):
        metric += bits.count() + 1
        having = values if bits.take(1) else [row for row in values if bits.take(1)]
        for row, value in zip(having, bits.column(len(having)), strict=True):
            row[metric] = value
    return list(zip(times, processes, threads, values, strict=True))
