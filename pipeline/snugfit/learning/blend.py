"""How much each expert counts.

The blend adds the experts' log probabilities. Each weight starts from a prior, which the expert's
predictions on unlabelled rows and its held-out error move. Then all are fitted together on the
held-out labels, held to those starts by a gamma prior.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from snugfit.learning.calibration import softmax

FLOOR = 0.02  # spread over the classes, so that no expert can veto one
NEGLIGIBLE = 0.04  # of the total weight: such an expert is not worth its time on every row
PRESUMED_ROWS = 32
SHARPNESS = np.float32(32)
Trend = tuple[float, float]  # a value with one label a class, and its change towards very many


@dataclass(frozen=True)
class DomainPrior:
    """What is assumed of a kind of data. docs/classifier.md names the sets it was fitted on."""

    trust: Mapping[str, Trend]  # the logarithm of each expert's weight
    total: Trend  # that of their sum
    with_classes: float  # its slope in the logarithm of the classes
    counts: Trend  # that of the weight on the label counts
    firmness: Trend  # that of the prior's strength, in held-out labels
    error: float  # how much the held-out Brier score counts, times √labels
    cut: float  # how much it counts to give neighbours different classes
    stray: float  # how much it counts to predict other class shares than the labels have
    centring: float  # how much of an expert's mean preference for a class is taken out
    evenness: float  # how readily uneven label counts are put down to chance


OF_SIGNALS = DomainPrior(
    trust={
        "graph": (-0.2, -0.3),
        "diffusion": (1.0, -1.4),
        "mixture": (-0.4, 1.2),
        "logistic": (-0.1, -0.1),
        "kernel": (0.4, 0.7),
    },
    total=(0.6, 0.8),
    with_classes=-0.2,
    counts=(-2.2, -1.8),
    firmness=(3.2, 3.5),
    error=0.19,
    cut=1.5,
    stray=0.0,
    centring=0.2,
    evenness=1.5,
)
OF_TABLES = DomainPrior(
    trust={
        "graph": (-0.1, -1.0),
        "mixture": (0.0, 0.2),
        "logistic": (-0.4, -0.4),
        "kernel": (-0.1, 0.4),
        "forest": (0.5, 0.0),
        "boosting": (0.3, 0.7),
    },
    total=(-1.0, 1.9),
    with_classes=0.6,
    counts=(-2.0, -1.2),
    firmness=(1.6, -0.6),
    error=0.08,
    cut=0.0,
    stray=2.8,
    centring=0.65,
    evenness=0.7,
)


class Showing(NamedTuple):
    """What an expert has shown. Its evidence is in log probabilities."""

    held_out: np.ndarray
    mean: np.ndarray  # over random rows
    cut: float
    stray: float


def evidence(logits: np.ndarray, scale: float, floor: float) -> np.ndarray:
    chances = softmax(np.float32(scale) * logits)
    chances += np.float32(floor / logits.shape[1])
    return np.log(chances, out=chances)


def showing(
    held_out: np.ndarray, random: np.ndarray, neighbours: np.ndarray, shares: np.ndarray
) -> Showing:
    """From an expert's evidence on held-out rows, random ones, and the neighbours of those."""
    found = np.bincount(random.argmax(axis=1), minlength=len(shares)) / len(random)
    # Near ties count in part. Few neighbours differ, so a whole one would turn on rounding.
    votes = softmax(SHARPNESS * random) - softmax(SHARPNESS * neighbours)
    differing = np.abs(votes, out=votes).sum() / (2 * len(random))
    cut = (differing + 0.005) / max(1 - found @ found, 1e-3)  # relative to chance
    divergence = shares @ np.log(shares / (found + 0.01 / len(shares)))
    return Showing(held_out, random.mean(axis=0), float(cut), float(max(divergence, 0) ** 0.5))


def blend_weights(
    shown: Mapping[str, Showing],
    truth: np.ndarray,
    counts: np.ndarray,
    shares: np.ndarray,
    prior: DomainPrior,
    coarseness: float,
) -> tuple[dict[str, float], dict[str, np.ndarray], np.ndarray]:
    """The weight and the centre of each expert that is worth keeping, and the classes' offsets.

    `coarseness` is the graph's nodes for each of the pool's, which blurs the diffusion.
    """
    plenty = 1 - counts.mean() ** -0.35

    def now(trend: Trend) -> float:
        return trend[0] + plenty * trend[1]

    centres = {name: prior.centring * (1 - plenty) * s.mean for name, s in shown.items()}
    merits = {
        name: now(prior.trust.get(name, (0, 0)))
        - prior.error * len(truth) ** 0.5 * np.log(_brier(s.held_out, truth) + 0.02)
        - prior.cut * np.log(s.cut)
        - prior.stray * s.stray
        for name, s in shown.items()
    }
    if "diffusion" in merits:
        merits["diffusion"] -= (1 - plenty) * np.log(coarseness)
    total = np.exp(now(prior.total)) * (len(counts) / 2) ** prior.with_classes
    # Users see to it that each class has a label, so the first tells little of its share.
    tilt = np.log((counts - 0.5) / (counts - 0.5).sum() / shares).astype(np.float32)
    names = list(shown)
    while True:
        starts = total * softmax(np.array([[merits[name] for name in names]]))[0]
        columns = [shown[name].held_out - centres[name] for name in names]
        columns.append(np.broadcast_to(tilt, columns[0].shape))
        starts = np.append(starts, np.exp(now(prior.counts)))
        *weights, on_counts = _stack(columns, truth, starts, np.exp(now(prior.firmness)) / total)
        kept = [n for n, w in zip(names, weights, strict=True) if w > NEGLIGIBLE * sum(weights)]
        if kept == names:
            return dict(zip(names, map(float, weights), strict=True)), centres, on_counts * tilt
        names = kept


def skill(shown: Showing, truth: np.ndarray, prior: DomainPrior) -> float:
    """Held-out accuracy from 0 at chance to 1, drawn towards the agreement among neighbours.

    That agreement proves nothing in a kind of data whose prior ignores it.
    """
    by_chance = len(truth) / shown.held_out.shape[1]
    right = max(np.sum(shown.held_out.argmax(axis=1) == truth) - by_chance, 0)
    presumed = max(1 - 2.5 * shown.cut, 0) if prior.cut else 0
    return float((right + PRESUMED_ROWS * presumed) / (len(truth) - by_chance + PRESUMED_ROWS))


def _brier(held_out: np.ndarray, truth: np.ndarray) -> float:
    """At the best of three temperatures, since the blend sets the scale anyway."""
    scores = []
    for factor in (0.5, 1.0, 2.0):
        errors = softmax(factor * held_out)
        errors[np.arange(len(truth)), truth] -= 1
        scores.append(float(np.vdot(errors, errors)) / max(1, len(truth)))
    return min(scores)


def _stack(
    columns: list[np.ndarray], truth: np.ndarray, starts: np.ndarray, firmness: float
) -> np.ndarray:
    """Minimise the log loss + firmness × Σ(w - start × log w), by Newton steps in log w."""
    stacked, starts = np.stack(columns), starts + 1e-6
    own, weights = stacked[:, np.arange(len(truth)), truth], starts
    for _ in range(15):
        chances = softmax(np.tensordot(weights.astype(np.float32), stacked, 1))
        means = np.einsum("enc,nc->en", stacked, chances)
        gradient = weights * (means - own).sum(axis=1) + firmness * (weights - starts)
        spread = stacked - means[:, :, None]
        spread *= np.sqrt(chances)
        flat = spread.reshape(len(stacked), -1)
        curvature = flat @ flat.T * np.outer(weights, weights)
        curvature += np.diag(firmness * starts + np.maximum(gradient, 0))
        step = np.clip(-np.linalg.solve(curvature, gradient), -1.2, 1.2)
        weights = weights * np.exp(step)
        if np.abs(step).max() < 0.01:
            break
    return weights
