"""An audit, a certificate, an explanation, confusions and novel groups as tables."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from snugfit.audit import fair_sample
from snugfit.sections import Section
from snugfit.stored_run import StoredRun

Found = Mapping[str, Any]
MATRIX_CLASSES, MATRIX_LETTERS = 12, 60  # beyond either, confusions are listed in pairs
LISTED_PAIRS, LISTED_GROUPS, EXAMPLES = 100, 6, 4


def with_interval(share: Mapping[str, float]) -> str:
    return f"{share['value']:.1%} (95% interval {share['low']:.1%} to {share['high']:.1%})"


def audit_sections(found: Found) -> list[Section]:
    table = [
        (name, f"{share['value']:.1%}", f"{share['low']:.1%} to {share['high']:.1%}")
        for name, share in found["shares"].items()
    ]
    shares = Section(
        "Shares of the unlabelled rows", table, ("class", "share", "95% interval"), len(table), True
    )
    return [audit_section(found), *[shares] * bool(table)]


def audit_section(found: Found) -> Section:
    rows = [("labels", f"{found['labels']:,}, never trained on")]
    if found["accuracy"]:
        rows.append(("accuracy", with_interval(found["accuracy"])))
    if not found["labels"]:
        rows = [("labels", "none. Draw rows with suggest --random, and give them as --labels.")]
    return Section("Audit", [*rows, *(("note", note) for note in found["notes"])])


def certificate_sections(found: Found) -> list[Section]:
    rows = [("threshold", "none"), ("reason", found["reason"])]
    if found["threshold"] is not None:
        rows = [
            ("threshold", f"a confidence of {found['threshold']:.7g} or more"),
            ("coverage", f"{found['coverage']:.1%} of the unlabelled rows"),
            ("proof", f"{found['labels']:,} audit labels, with a risk of 5%"),
        ]
    title = f"Certificate for a precision of {100 * found['precision']:g}%"
    return [Section(title, [*rows, *(("note", note) for note in found["notes"])])]


def explanation_sections(found: Found) -> list[Section]:
    how = "given" if found["given"] else f"confidence {found['confidence']:.2f}"
    facts = {
        "id": found["id"],
        "label": f"{found['label']} ({how})",
        "audit label": found["audit_label"],
        "novelty": None if found["novelty"] is None else f"{found['novelty']:.2f}",
    }
    rows = [(name, value) for name, value in facts.items() if value is not None]
    cells, keys = (
        found.get("cells", {}),
        ("row", "label") if found["id"] is None else ("row", "id", "label"),
    )
    chances = [(name, f"{chance:.1%}") for name, chance in found["classes"].items()]
    nearest = [
        (
            *(entry[key] for key in keys),
            f"{entry['distance']:.3g}",
            *entry.get("cells", {}).values(),
        )
        for entry in found["nearest"]
    ]
    models = [
        (name, f"{said['weight']:.0%}", _top(said["classes"]))
        for name, said in found["models"].items()
    ]
    sections = [
        Section(f"Row {found['row']}", [*rows, *cells.items()]),
        Section("Likeliest classes", chances, ("class", "probability"), figures=True),
        Section("Nearest labelled rows", nearest, (*keys, "distance", *cells), len(nearest)),
        Section("Models", models, ("model", "weight", "says")),
    ]
    return [section for section in sections if section.rows]


def _top(chances: Mapping[Any, float]) -> str:
    return ", ".join(f"{name} {chance:.0%}" for name, chance in list(chances.items())[:3])


def novel_sections(run: StoredRun) -> list[Section]:
    groups, ids = (run.attributes.get("summary") or {}).get("novel_groups", []), run.ids
    table = []
    for group in groups[:LISTED_GROUPS]:
        rows = group["rows"][:EXAMPLES]
        examples = map(str, rows) if ids is None else (name[:60] for name in ids[rows])
        table.append((f"{group['share']:.1%}", ", ".join(examples)))
    header = ("share of rows", "example rows" if ids is None else "example ids")
    return [Section("Groups that seem to have no label", table, header)] * bool(table)


def confusion_sections(run: StoredRun) -> list[Section]:
    """By the audit if there is one, since training labels are no fair sample."""
    classes, pairs = [str(name) for name in run.classes], Counter[tuple[str, str]]()
    if (sample := fair_sample(run)) and (labels := sample.labels):
        source, predicted = "audit labels", run.prediction.take(labels.rows)
        for code, guess in zip(labels.codes, predicted, strict=True):
            pairs[str(labels.classes[code]), classes[guess]] += 1
    else:
        source = "held-out training labels"
        for code, guess, count in (run.attributes.get("summary") or {}).get("confusion", ()):
            pairs[classes[code], classes[guess]] += round(count)
    if not pairs:
        return []
    title = f"Confusions among {pairs.total():,} {source}"
    sizes = Counter(dict.fromkeys(classes, 0))
    for (name, _), count in pairs.items():
        sizes[name] += count
    if len(sizes) <= MATRIX_CLASSES and len("".join(classes)) <= MATRIX_LETTERS:
        matrix = [(name, *(pairs[name, guess] or "·" for guess in classes)) for name in sizes]
        return [Section(title, matrix, ("true ↓  predicted →", *classes), figures=True)]
    wrong = [
        (*pair, f"{n:,} of {sizes[pair[0]]:,}")
        for pair, n in pairs.most_common()
        if pair[0] != pair[1]
    ]
    table = wrong[:LISTED_PAIRS] or [("none", "", "")]
    return [Section(title, table, ("true class", "predicted as", "rows"), figures=True, names=2)]
