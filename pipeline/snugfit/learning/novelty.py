"""How likely a row is to be of no labelled class.

Two signs count. A random walk from the labels brings the row far less mass than it brings to
held-out labelled rows. Or the row lies far from its neighbours, and farther than they do from
theirs. The second is all that an unseen row of a new class shows, so it counts for more there.
"""

from dataclasses import dataclass

import numpy as np

from snugfit.embedding.pool import Links
from snugfit.learning.experts.diffusion import Walk
from snugfit.learning.labelled import FOLDS, Problem

# Edges and slopes are in standard deviations of the sign among ordinary rows.
MASS_EDGE, MASS_SLOPE = 1.8, 2.5
UNSEEN_EDGE, FITTED_EDGE, GAP_SLOPE = 2.7, 5.0, 1.7
NOVEL_SHARES = (0.01, 0.35)  # the least and the most that the data can suggest
LEAST_SPREAD = 0.15  # of a logarithm: where labels are dense, the mass hardly varies
FEWEST_HELD_OUT = 8


@dataclass(frozen=True)
class Novelty:
    mass: np.ndarray  # of each pool node
    log_radii: np.ndarray
    # Each sign's log odds are (value - its edge) × its slope.
    mass_edge: float
    mass_slope: float
    gap_edge: float
    unseen_gap_edge: float
    gap_slope: float

    def __call__(self, links: Links) -> tuple[np.ndarray, np.ndarray]:
        """The chance that no label reaches each row, and its novelty."""
        scarcity = _scarcity(links.averaging(len(self.mass)) @ self.mass)
        unreached = _sigmoid((scarcity - self.mass_edge) * self.mass_slope)
        edges = np.where(links.unseen, self.unseen_gap_edge, self.gap_edge)
        outlying = _sigmoid((_gaps(links, self.log_radii) - edges) * self.gap_slope)
        return unreached, unreached + outlying - unreached * outlying


def fit_novelty(problem: Problem) -> tuple[Novelty, np.ndarray]:
    """And the chance that no other label reaches each held-out row."""
    pool, columns, links = problem.pool, problem.all_folds % (FOLDS + 1), problem.random.links
    walk, ones = Walk(pool), np.ones(len(columns), np.float32)
    masses = np.maximum(walk.mass(walk.sources(problem.all_nodes, columns, ones, FOLDS + 1)), 0)
    masses /= max(masses.sum(axis=1).mean(), 1e-30)
    mass, log_radii = masses.sum(axis=1), _logarithm(pool.radii)

    brought = problem.rows.links.averaging(len(pool)) @ masses
    brought[np.arange(len(brought)), problem.folds] = 0
    left_out = _scarcity(brought.sum(axis=1) * FOLDS / (FOLDS - 1))
    random = _scarcity(links.averaging(len(pool)) @ mass)
    mass_edge, mass_slope = _mass_edge(left_out[problem.folds >= 0], random)

    gaps = _gaps(links, log_radii)
    middle, spread = _middle_and_spread(gaps)
    fitted_edge = max(middle + FITTED_EDGE * spread, float(np.quantile(gaps, 0.99)))
    gap = fitted_edge, middle + UNSEEN_EDGE * spread, GAP_SLOPE / spread
    novelty = Novelty(mass, log_radii, mass_edge, mass_slope, *gap)
    return novelty, _sigmoid((left_out[problem.held] - mass_edge) * mass_slope)


def _mass_edge(known: np.ndarray, random: np.ndarray) -> tuple[float, float]:
    """Rows are given less benefit of the doubt where too many of them lack mass for chance."""
    if len(known) < FEWEST_HELD_OUT:
        middle, spread, share = float(np.quantile(random, 0.25)), 1.0, NOVEL_SHARES[0]
    else:
        middle, spread = _middle_and_spread(known)
        spread = max(spread, LEAST_SPREAD)
        excess = np.mean(random > np.quantile(known, 0.9)) - 0.1 - 0.15 / len(known) ** 0.5
        share = float(np.clip(excess / 0.9, *NOVEL_SHARES))
    edge = MASS_EDGE - np.log(share / (1 - share)) / MASS_SLOPE
    return middle + float(edge) * spread, MASS_SLOPE / spread


def _middle_and_spread(values: np.ndarray) -> tuple[float, float]:
    """The median, and the standard deviation that the upper half suggests."""
    middle, high = np.quantile(values, [0.5, 0.9])
    return float(middle), max(float(high - middle) / 1.28, 0.02)


def _gaps(links: Links, log_radii: np.ndarray) -> np.ndarray:
    """Half of it is the row's own radius, and half is that against its neighbours'."""
    return _logarithm(links.radii) - links.averaging(len(log_radii)) @ log_radii / 2


def _scarcity(mass: np.ndarray) -> np.ndarray:
    return -np.log(mass + np.float32(1e-6))


def _logarithm(radii: np.ndarray) -> np.ndarray:
    return np.log(radii + np.float32(1e-20))


def _sigmoid(odds: np.ndarray) -> np.ndarray:
    return (1 / (1 + np.exp(-np.clip(odds, -40, 40)))).astype(np.float32)
