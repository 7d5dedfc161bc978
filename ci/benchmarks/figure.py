"""One comparison: hermetic's samples, a peer's, and the most that their ratio may be."""

from dataclasses import dataclass
from statistics import median, quantiles

from .race import Runner


@dataclass
class Figure:
    work: str
    peer: str
    #: `s` or `MB`.
    unit: str
    #: One of each for each round.
    ours: list[float]
    theirs: list[float]
    target: float

    @classmethod
    def of_time(cls, work: str, ours: Runner, peer: Runner, target: float) -> "Figure":
        """Of the rounds that both ran."""
        rounds = min(len(ours.seconds), len(peer.seconds))
        return cls(work, peer.name, "s", ours.seconds[:rounds], peer.seconds[:rounds], target)

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def ratio(self) -> float:
        return median(self.ratios)

    @property
    def spread(self) -> tuple[float, float]:
        """The whole range of a few rounds, and the middle 80% of ten or more."""
        if len(self.ratios) < 10:
            return min(self.ratios), max(self.ratios)
        deciles = quantiles(self.ratios, n=10, method="inclusive")
        return deciles[0], deciles[-1]

    @property
    def holds(self) -> bool:
        return self.ratio <= self.target


def brief(number: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def amount(samples: list[float], unit: str) -> str:
    middle = median(samples)
    return f"{brief(middle * 1000)} ms" if unit == "s" and middle < 1 else f"{brief(middle)} {unit}"
