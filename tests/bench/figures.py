"""Results, and the ways of taking them."""

import contextlib
import math
import time
from dataclasses import dataclass, field
from statistics import median

from tests.bench.counters import Counters


@dataclass
class Figure:
    """Of Cloche alone."""

    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def met(self):
        return meets(self.value, self)


@dataclass
class Comparison:
    """Its target is for Cloche's median over that of `against`. Both dicts go by contender."""

    name: str
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    against: str = "Firecracker"
    samples: dict = field(default_factory=dict)
    counts: dict = field(default_factory=dict)

    def median(self, name):
        return median(self.samples[name])

    def p99(self, name):
        """The worst but one in a hundred, by nearest rank: of a rate, that is a low value."""
        ordered = sorted(self.samples[name], reverse=self.at_least is not None)
        return ordered[math.ceil(0.99 * len(ordered)) - 1]

    def ratio(self, peer):
        return self.median("Cloche") / self.median(peer)

    @property
    def met(self):
        return meets(self.ratio(self.against), self) if self.against in self.samples else None


def meets(value, target):
    if target.at_most is not None:
        return value <= target.at_most
    return None if target.at_least is None else value >= target.at_least


def timed_ms(action):
    start = time.perf_counter()
    result = action()
    return (time.perf_counter() - start) * 1e3, result


def take_turns(comparison, rounds, trials):
    """
    `trials` has a function for each name. It is given a `measure`, to call once with the action
    that counts, and may return a function that makes the sample of its milliseconds. A round before
    the timed ones warms up, and one after them counts events.
    """

    def turn(name, gauge):
        readings = []

        def measure(action):
            reading, result = gauge(action)
            readings.append(reading)
            return result

        sample = trials[name](measure)
        return readings[0], sample

    for name in trials:
        turn(name, timed_ms)
    for _ in range(rounds):
        for name in trials:
            took_ms, sample = turn(name, timed_ms)
            comparison.samples.setdefault(name, []).append(sample(took_ms) if sample else took_ms)
    with contextlib.closing(Counters()) as counters:
        comparison.counts = {name: turn(name, counters.count)[0] for name in trials}
    return comparison
