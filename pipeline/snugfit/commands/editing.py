"""The edits of a run's labels. Each takes what the run holds, and returns what it will hold."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from snugfit.audit import NO_LABELS, NO_ROWS, SKIP, Audit, skips_in
from snugfit.holdings import Holdings, read_for, rows_named
from snugfit.jobs.job import Job
from snugfit.learning.priors import class_shares
from snugfit.options import NO_PRIOR
from snugfit.options.commands import ClassifyOptions
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.schema import listed
from snugfit_storage.labels.reading import Labels

MOST_SLIPS = 5
MOST_LETTERS = 50_000  # in all the names, beyond which the search would strain a budget


def add_labels(run: StoredRun, given: ClassifyOptions, held: Holdings, job: Job) -> Holdings:
    options = held.options | {"classifier": given.classifier or held.options["classifier"]}
    if given.class_prior is not None:
        options["class_prior"] = None if given.class_prior == NO_PRIOR else given.class_prior
    kept, unlabeled = NO_LABELS if given.replace else held.labels, given.unlabeled or held.unlabeled
    new, skips = NO_LABELS, NO_ROWS
    if given.labels is not None:
        new, skips = read_for(run, given.labels, unlabeled, kept.classes)
    if not (kept or len(skips)):
        require_a_class(new)
    return with_labels(
        replace(held, labels=kept, options=options, unlabeled=unlabeled), new, skips, job
    )


def with_labels(held: Holdings, new: Labels, skips: np.ndarray, job: Job) -> Holdings:
    kept = held.labels
    usable, notes = held.audit.kept_apart_from(new)
    added, changed, ignored = kept.changes(usable)
    labels = kept.merged(usable)
    notes += likely_slips(kept.classes, labels)
    for note in notes:
        job.meter.warn(note)
    changes = _changes(
        notes,
        added=added,
        changed=changed,
        ignored=ignored + len(new) - len(usable),
        skipped=len(skips),
    )
    changes["join"] = new.join
    edited = replace(held, labels=labels, changes=changes)
    if np.isin(usable.rows, held.audit.labels.rows).any():  # they never counted
        edited = replace(edited, audit=held.audit.without(usable.rows))
    return edited.skipping(skips)


def require_a_class(labels: Labels) -> None:
    """One will do, unless it looks like half of the classes -1 and +1."""
    if not labels or (labels.dropped_minus_one and labels.classes == [1]):
        labels.require_two_classes()


def remove_labels(run: StoredRun, keys: Any, from_audit: bool, held: Holdings) -> Holdings:
    rows, labels = rows_named(run, keys), held.audit.labels if from_audit else held.labels
    removed = np.intersect1d(rows, labels.rows)
    changes = _changes([], removed=len(removed), ignored=len(rows) - len(removed))
    if not len(removed):
        return replace(held, changes=changes)
    if from_audit:
        return replace(held, audit=held.audit.without(removed), changes=changes)
    left = labels.without(rows)
    options = _prior_follows(held, {str(name): str(name) for name in left.classes})
    return replace(held, labels=left, options=options, changes=changes)


def rename_classes(given: Mapping[Any, Any], held: Holdings) -> Holdings:
    """All at once, so that two names can be swapped."""
    names = {str(old): str(new).strip() for old, new in given.items()}
    own = {str(name) for name in held.labels.classes}
    known = sorted(own | {str(name) for name in held.audit.labels.classes})
    if unknown := names.keys() - set(known):
        raise SnugfitError(f"There is no class '{min(unknown)}'. There are {listed(known, 20)}.")
    if reserved := {SKIP, *(held.unlabeled or ["-1"])} & set(names.values()):
        raise SnugfitError(f"'{min(reserved)}' means no label. To drop a class, remove its labels.")
    edited = replace(held, audit=held.audit.renamed(names), changes=_changes([], renamed=0))
    if not (trained := {old: new for old, new in names.items() if old in own}):
        return edited
    labels = held.labels.renamed(trained)
    options = _prior_follows(held, {name: names.get(name, name) for name in own})
    changes = _changes([], renamed=held.labels.changes(labels).changed)
    return replace(edited, labels=labels, options=options, changes=changes)


def skip_rows(run: StoredRun, keys: Any, held: Holdings) -> Holdings:
    rows = rows_named(run, keys)
    return replace(held.skipping(rows), changes=_changes([], skipped=len(rows)))


def unskip_rows(run: StoredRun, keys: Any, held: Holdings) -> Holdings:
    rows = np.intersect1d(rows_named(run, keys), held.skipped)
    return replace(
        held,
        audit=held.audit.without(np.intersect1d(rows, skips_in(held.audit.entries))),
        skipped=np.setdiff1d(held.skipped, rows),
        changes=_changes([], unskipped=len(rows)),
    )


def edit_as_typed(
    run: StoredRun, held: Holdings, from_audit: bool, **typed: list[str] | None
) -> Holdings:
    """The edits of one command line together, so that a slip in one leaves all undone."""
    steps: dict[str, Callable[[Any, Holdings], Holdings]] = {
        "remove": lambda keys, held: remove_labels(run, keys, from_audit, held),
        "skip": functools.partial(skip_rows, run),
        "unskip": functools.partial(unskip_rows, run),
        "rename": lambda pairs, held: rename_classes(_parted(pairs, held), held),
    }
    changes: dict[str, Any] = {}
    for name, step in steps.items():
        if typed[name]:
            held = step(typed[name], held)
            changes |= held.changes or {}
    return replace(held, changes=changes)


def _parted(pairs: Sequence[str], held: Holdings) -> dict[str, str]:
    """A class may hold "=" itself, as <=50K does."""
    known, names = {*map(str, held.labels.classes), *map(str, held.audit.labels.classes)}, {}
    for pair in pairs:
        if not (signs := [at for at, letter in enumerate(pair) if letter == "="]):
            raise SnugfitError(f"Cannot read --rename '{pair}'. Write it as OLD=NEW.")
        at = max((at for at in signs if pair[:at].strip() in known), default=signs[0])
        names[pair[:at].strip()] = pair[at + 1 :]
    return names


def release_audit(held: Holdings) -> Holdings:
    """All of it or none: what is left of a sample after picking from it is no longer fair."""
    if not (audited := held.audit.labels):
        raise SnugfitError("The run holds no audit labels, so there are none to train on.")
    labels, ended = (
        audited.merged(held.labels),
        Audit(draws=held.audit.draws.without(held.audit.draws.rows)),
    )
    changes = _changes([], added=len(labels) - len(held.labels))
    return replace(held, labels=labels, audit=ended, changes=changes)


def _changes(notes: Sequence[str], **counts: int) -> dict[str, Any]:
    return {name: int(count) for name, count in counts.items()} | {"notes": list(notes)}


def _prior_follows(held: Holdings, names: Mapping[str, str]) -> dict[str, Any]:
    """The options, once each class has the name given or, where it has none, is gone."""
    prior, before = held.options["class_prior"], [str(name) for name in held.labels.classes]
    if not isinstance(prior, Mapping):
        return held.options
    # Before a second class arrives, the prior may name classes that have no label yet.
    awaited = {name: name for name in prior if name not in before}
    names, before = {**names, **awaited}, [*before, *awaited]
    stated = class_shares(prior, before) if len(before) > 1 else [prior.get(n, 1) for n in before]
    shares: dict[str, float] = defaultdict(float)
    for name, share in zip(before, np.ravel(stated).tolist(), strict=True):  # type: ignore[arg-type]
        if name in names:
            shares[names[name]] += share
    total = sum(shares.values()) if len(names) < len(before) else 1
    named = {names[name]: shares[names[name]] / total for name in prior if name in names}
    is_moot = len(shares) < 2 <= len(before)
    return held.options | {"class_prior": None if is_moot else named or None}


def likely_slips(known: Sequence[Any], labels: Labels) -> list[str]:
    """New classes that are one letter, or one swap of letters, from an older or commoner one."""
    old, counts = set(map(str, known)), np.bincount(labels.codes).tolist()
    ranked = sorted(
        zip(map(str, labels.classes), counts, strict=True), key=lambda c: (c[0] not in old, -c[1])
    )
    if sum(len(name) * (1 + len(name) // 200) for name, _ in ranked) > MOST_LETTERS:
        return []
    notes: list[str] = []
    seen: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for name, count in ranked:
        text = name.casefold()
        stems = {text, *(text[:at] + text[at + 1 :] for at in range(len(text)))}
        if name not in old and len(notes) < MOST_SLIPS:
            if text.strip("()[]<>") in ("skip", "skipped"):
                notes.append(f"'{name}' is a new class. To skip a row, label it {SKIP}.")
            # Among new classes, only one that is much rarer looks like a slip.
            near = (o for s in stems for o, uses in seen[s] if o in old or uses > 2 * count)
            if other := min((o for o in near if _is_one_slip(text, o.casefold())), default=None):
                notes.append(
                    f"The new class '{name}' is one slip from '{other}'. If they are the same, "
                    "merge them with labels --rename."
                )
        for stem in stems:
            seen[stem].append((name, count))
    return notes


def _is_one_slip(first: str, second: str) -> bool:
    """Names that differ in a number, and very short ones, are meant to be so close."""
    if max(len(first), len(second)) < 3 or re.sub(r"\d", "", first) == re.sub(r"\d", "", second):
        return False
    while first and first[0] == second[:1]:
        first, second = first[1:], second[1:]
    while first and first[-1] == second[-1:]:
        first, second = first[:-1], second[:-1]
    return max(len(first), len(second)) <= 1 or (len(first) == 2 and first == second[::-1])
