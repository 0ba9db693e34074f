"""What a random sample of right and wrong predictions proves, with exact binomial tails.

A threshold is certified by Learn then Test (Angelopoulos et al., 2021). The candidates and the
order of their tests follow from the confidences alone, so the labels are used once.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

RISK = 0.05
CANDIDATES = 40
# Of the risk, for a stricter start, in case the model is much too sure of itself.
FALLBACK = 0.2
# Of the errors allowed, the share that is expected even among the surest rows.
STRAY_ERRORS = 0.2


def share_with_interval(hits: int, known: int, unknown: int = 0) -> dict[str, float]:
    """With Clopper and Pearson's 95% interval, whichever way the unknown rows would fall."""
    misses = known - hits
    low = special.betaincinv(hits, misses + unknown + 1, RISK / 2) if hits else 0
    high = special.betaincinv(hits + unknown + 1, misses, 1 - RISK / 2) if misses else 1
    return {"value": hits / known, "low": float(low), "high": float(high)}


def chance_of_gap(first: np.ndarray, second: np.ndarray) -> float:
    """About how often two random samples of one population differ this much (Smirnov's test)."""
    sides, values = (np.sort(first), np.sort(second)), np.concatenate([first, second])
    below = [np.searchsorted(side, values, "right") / len(side) for side in sides]
    size = len(first) * len(second) / len(values)
    return min(1.0, 2 * math.exp(-2 * size * np.abs(below[0] - below[1]).max() ** 2))


def fewest_labels(precision: float, risk: float = RISK) -> int:
    """That can prove a precision, if all of them agree with the predictions."""
    return math.ceil(math.log(risk) / math.log(precision))


@dataclass(frozen=True)
class Thresholds:
    """The candidates, strictest first. Each keeps the rows whose confidence reaches it."""

    values: np.ndarray
    coverage: np.ndarray
    doubt: np.ndarray  # the share of errors that the model expects among the rows kept

    @classmethod
    def of(cls, confidence: np.ndarray) -> Thresholds:
        """At even steps of coverage. Rows of equal confidence are never parted."""
        ordered = np.sort(confidence)[::-1]
        ends = -(-len(ordered) * np.arange(1, CANDIDATES + 1) // CANDIDATES)
        kept = np.unique(np.searchsorted(-ordered, -ordered[ends - 1], "right"))
        doubt = np.cumsum(1 - ordered, dtype=np.float64)[kept - 1] / kept
        values = np.concatenate([ordered[kept[:-1] - 1], [0]], dtype=np.float64)
        return cls(values, kept / len(ordered), doubt)

    def tally(self, confidence: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sampled rows that each keeps, and the errors among those."""
        kept, errors = (
            len(part) - np.searchsorted(np.sort(part), self.values)
            for part in (confidence, confidence[~is_right])
        )
        return kept, errors

    def certified(self, kept: np.ndarray, errors: np.ndarray, precision: float) -> int | None:
        """The loosest candidate that passes. Each that passes hands its risk on to the next.

        Whatever the shape of precision against coverage, the chance that any candidate passes
        wrongly is at most the sum of the risks (Wiens's fallback procedure, 2003).
        """
        tails = special.bdtr(errors, kept, 1 - precision)
        loosest, risk = None, 0.0
        for place, own in enumerate(self._risks(int(kept[-1]), precision)):
            risk += own
            if risk and tails[place] <= risk:
                loosest = place
            else:
                risk = 0.0
        return loosest

    def _risks(self, labels: int, precision: float) -> np.ndarray:
        """Testing starts where the model's own confidences promise the clearest result."""
        expected, allowed = labels * self.coverage, 1 - precision
        clearness = ((1 - STRAY_ERRORS) * allowed - self.doubt) * np.sqrt(expected)
        testable = int(np.searchsorted(expected, 1.6 * fewest_labels(precision)))
        start = min(max(int(clearness.argmax()), testable), len(expected) - 1)
        least = max(expected[start] / 3, 1.2 * fewest_labels(precision, FALLBACK * RISK))
        risks = np.zeros(len(expected))
        risks[start] = (1 - FALLBACK) * RISK
        risks[min(start, np.searchsorted(expected, least))] += FALLBACK * RISK
        return risks

    def labels_needed(
        self, kept: np.ndarray, errors: np.ndarray, precision: float, most: int
    ) -> int | None:
        """The size of sample that would pass if errors kept their rate. None if beyond `most`."""
        # Where few rows were seen, the model's own doubt stands in for the rate.
        weight = 1 / (1 - precision)
        rates = (errors + weight * self.doubt) / (kept + weight)
        size = max(int(kept[-1]) + 1, fewest_labels(precision))
        while size <= most:
            then = np.round(size * self.coverage).astype(np.int64)
            wrong = np.minimum(then, np.maximum(errors, np.round(rates * then).astype(np.int64)))
            if self.certified(then, wrong, precision) is not None:
                return size
            size += 1 + size // 20
        return None
