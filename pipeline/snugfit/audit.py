"""The labels that a run keeps apart from training, and the fair sample that they amount to."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from snugfit.numerics.hashing import hash_uniform
from snugfit.stored_run import StoredRun
from snugfit_storage.labels.reading import Labels
from snugfit_storage.run import schema
from snugfit_storage.run.held import SKIP
from snugfit_storage.store.records import Record

NO_ROWS = np.empty(0, np.int64)
NO_LABELS = Labels(NO_ROWS, np.empty(0, np.int32), [])
# Where an audited row came from: `suggest --random`, the user, or a sample that is plainly unfair.
DRAWN, OWN, SKEWED = range(3)
STREAM = 0x5A3F1E_000000  # apart from the random choices that the fit made with the same seed


def places_in_draw(rows: np.ndarray, seed: int) -> np.ndarray:
    """Each seed orders all rows at random, those that are appended later too."""
    return hash_uniform(rows, int(seed) ^ STREAM)


def skips_in(labels: Labels) -> np.ndarray:
    return (
        labels.rows[labels.codes == labels.classes.index(SKIP)]
        if SKIP in labels.classes
        else NO_ROWS
    )


def skip_marks(rows: np.ndarray) -> Labels:
    return Labels.of(rows, np.zeros(len(rows), np.int32), [SKIP])


class Draws(NamedTuple):
    """The rows handed out, each with its draw's seed and the count of rows that the run had."""

    rows: np.ndarray = NO_ROWS
    seeds: np.ndarray = NO_ROWS
    populations: np.ndarray = NO_ROWS

    def without(self, rows: np.ndarray) -> Draws:
        return Draws(*np.array(self)[:, ~np.isin(self.rows, rows)])

    def extended(self, rows: np.ndarray, seed: int, population: int) -> Draws:
        new = np.broadcast_arrays(rows, seed, population)
        return Draws(*np.unique(np.concatenate([self, new], axis=1), axis=1))

    def orders(self, population: int) -> list[np.ndarray]:
        """The rows of each draw from that many, as they were handed out."""
        rows, seeds, _ = np.array(self)[:, self.populations == population]
        parts = {seed: rows[seeds == seed] for seed in np.unique(seeds)}
        return [part[np.argsort(places_in_draw(part, seed))] for seed, part in parts.items()]

    def population_of(self, rows: np.ndarray) -> np.ndarray:
        """At each row's latest draw, or 0 if it was never drawn. `rows` ascend."""
        found, among = np.zeros(len(rows), np.int64), np.isin(self.rows, rows)
        np.maximum.at(found, np.searchsorted(rows, self.rows[among]), self.populations[among])
        return found


class FairSample(NamedTuple):
    labels: Labels
    unknown: np.ndarray  # rows of the sample that were skipped or passed over
    population: int  # the rows that the run had when it was drawn
    notes: list[str]


class Audit(NamedTuple):
    entries: Labels = NO_LABELS  # with SKIP among their classes
    origins: np.ndarray = NO_ROWS
    populations: np.ndarray = NO_ROWS
    draws: Draws = Draws()

    @classmethod
    def of(cls, run: StoredRun) -> Audit:
        draws = Draws(**drawn) if (drawn := load_if_held(run, schema.DRAWS)) else Draws()
        return cls.from_record(load_if_held(run, schema.AUDIT))._replace(draws=draws)

    @classmethod
    def from_record(cls, held: Record | None) -> Audit:
        if not held:
            return cls()
        entries = Labels(held["rows"], held["codes"], json.loads(str(held["classes"])))
        return cls(entries, held["origins"], held["populations"])

    def record(self) -> Record:
        return labels_record(self.entries) | {
            "origins": self.origins,
            "populations": self.populations,
        }

    @property
    def labels(self) -> Labels:
        return self.entries.without(skips_in(self.entries))

    def kept_apart_from(self, labels: Labels) -> tuple[Labels, list[str]]:
        """Those that may train, and a note on the others."""
        reserved = np.setdiff1d(self.entries.rows[self.origins != SKEWED], skips_in(self.entries))
        if not len(audited := np.intersect1d(labels.rows, reserved)):
            return labels, []
        left = labels.without(audited)
        return replace(labels, rows=left.rows, codes=left.codes, classes=left.classes, ids=None), [
            f"Ignored {len(audited):,} of the labels, since the audit keeps their rows from "
            "training. To end the audit and train on its labels, run audit --release."
        ]

    @property
    def waiting(self) -> np.ndarray:
        """Drawn, and not answered yet."""
        return np.setdiff1d(self.draws.rows, self.entries.rows)

    def without(self, rows: np.ndarray) -> Audit:
        kept = ~np.isin(self.entries.rows, rows)
        return Audit(
            self.entries.without(rows), self.origins[kept], self.populations[kept], self.draws
        )

    def renamed(self, names: Mapping[str, Any]) -> Audit:
        own = {str(name): names[str(name)] for name in self.entries.classes if str(name) in names}
        return self._replace(entries=self.entries.renamed(own))

    def merged(self, newer: Labels, origins: np.ndarray, populations: np.ndarray) -> Audit:
        """A row that is there already changes its label, and keeps its history."""
        firsts = np.unique(np.concatenate([self.entries.rows, newer.rows]), return_index=True)[1]
        return Audit(
            self.entries.merged(newer),
            np.concatenate([self.origins, origins])[firsts],
            np.concatenate([self.populations, populations])[firsts],
            self.draws,
        )

    def current(self, population: int) -> np.ndarray:
        """The rows that were sampled fairly from that many."""
        return self.entries.rows[(self.populations == population) & (self.origins != SKEWED)]

    def fair_sample(self, rows: int, trained: np.ndarray) -> FairSample:
        """For a run of that many rows, which has training labels for those."""
        usable = self.populations[self.origins != SKEWED]
        population = rows if rows in usable or not len(usable) else int(usable.max())
        sample = np.union1d(self.current(population), self._reached(population))
        moved, sample = np.intersect1d(sample, trained), np.setdiff1d(sample, trained)
        labels = self.labels.without(np.setdiff1d(self.entries.rows, sample))
        unknown, inside = np.setdiff1d(sample, labels.rows), np.isin(self.entries.rows, sample)
        is_skewed = self.origins == SKEWED
        counts = {
            "suggest --random did not draw {} of the rows: the figures hold only if you drew those "
            "at random.": inside & (self.origins == OWN),
            "Left out {} of the labels, whose rows are plainly not a random sample. Draw one with "
            "suggest --random.": is_skewed & ~inside,
            "No label for {} of the drawn rows, skipped or passed over. Each counts against the "
            "model until it gets one.": unknown >= 0,
            "Training took {} of the drawn rows. If they were picked for being wrong, the figures "
            "are too high.": moved >= 0,
            "Set aside {} of the earlier labels, until suggest --random catches up with the newer "
            "rows.": ~inside & ~is_skewed & (self.populations != population),
        }
        notes = [text.format(f"{marks.sum():,}") for text, marks in counts.items() if marks.any()]
        if population != rows:
            notes.append(
                f"The audit was drawn from {population:,} rows, and says nothing of those that "
                "came later. Extend it with suggest --random."
            )
        return FairSample(labels, unknown, population, notes)

    def _reached(self, population: int) -> np.ndarray:
        """Each draw's rows up to its last answer, and then up to the first that has none.

        Draws overlap by chance, so an answer after a gap is put down to the likeliest one.
        """
        entries, orders, parts = self.entries.rows, self.draws.orders(population), [NO_ROWS]
        answers = np.intersect1d(self.current(population), entries[self.origins == DRAWN])

        def through(order: np.ndarray, place: int) -> np.ndarray:
            return order[: place + np.append(np.isin(order[place:], entries), False).argmin()]

        parts += [start for order in orders if np.isin(start := through(order, 0), answers).any()]
        while orders and len(answers := np.setdiff1d(answers, np.concatenate(parts))):
            order = orders.pop(np.argmax([np.isin(order, answers).sum() for order in orders]))
            if not len(places := np.flatnonzero(np.isin(order, answers))):
                break
            parts.append(through(order, int(places[-1])))
        return np.concatenate(parts)


def load_if_held(run: StoredRun, group: schema.Group) -> Record | None:
    return group.load(run.store) if (run.store / group.path).names() else None


def labels_record(labels: Labels) -> Record:
    return {"rows": labels.rows, "codes": labels.codes, "classes": json.dumps(labels.classes)}


def fair_sample(run: StoredRun) -> FairSample | None:
    if not (audit := Audit.of(run)).entries:
        return None
    return audit.fair_sample(len(run), (run.stored_labels or NO_LABELS).rows)


def agreement(run: StoredRun, labels: Labels) -> np.ndarray:
    """Whether each of these rows was predicted to have its label."""
    return codes_in(run.classes, labels) == run.prediction.take(labels.rows)


def codes_in(classes: list[Any], labels: Labels) -> np.ndarray:
    """Positions in other `classes`, with -1 where they lack one."""
    places = {str(name): place for place, name in enumerate(classes)}
    return np.array([places.get(str(name), -1) for name in labels.classes], np.int32)[labels.codes]


def estimates(run: StoredRun) -> dict[str, Any] | None:
    """The accuracy and the class shares among the rows without a label. None without an audit."""
    if (sample := fair_sample(run)) is None:
        return None
    from snugfit.learning.certification import share_with_interval

    labels, unknown = sample.labels, len(sample.unknown)
    counts = dict(zip(map(str, labels.classes), np.bincount(labels.codes).tolist(), strict=True))
    classes = {str(name): name for name in (*labels.classes, *run.classes)} if labels else {}
    accuracy = None
    if labels and run.classes:
        accuracy = share_with_interval(int(agreement(run, labels).sum()), len(labels), unknown)
    return {
        "labels": len(labels),
        "rows": sample.population,
        "accuracy": accuracy,
        "shares": {
            name: share_with_interval(counts.get(text, 0), len(labels), unknown)
            for text, name in classes.items()
        },
        "notes": sample.notes,
    }
