"""Runs and scores as tables, for a terminal or a notebook."""

from collections.abc import Sequence
from typing import Any

from snugfit.audit import estimates, load_if_held
from snugfit.learning.metrics import Scores
from snugfit.reporting.findings import audit_section, with_interval
from snugfit.sections import Section
from snugfit.solvers.chebyshev import ONE_CYCLE
from snugfit.stored_run import StoredRun
from snugfit.units import duration_text, size_text
from snugfit_storage.run import schema
from snugfit_storage.run.schema import Attributes

PARTIAL_COVER = 0.05
UNLIKE = "these rows as a whole are unlike the fitted ones. Check their units and preparation."
REFIT = "Fit all rows again with --overwrite --keep-labels."

REFIT = "Fit all rows again with --overwrite --keep-labels."


def run_sections(run: StoredRun, *, with_address: bool = True) -> list[Section]:
    attributes, samples = run.attributes, run.virtual_samples
    cost, summary = attributes["cost"], attributes.get("summary")
    method = attributes["plan"]["model"]["method"]
    rows = (
        [("results", "temporary" if run.is_temporary else str(run.store))] if with_address else []
    )
    rows.append(("virtual samples", f"{samples.shape[0]:,} × {samples.shape[1]}, by {method}"))
    rows += _appended_rows(attributes)
    if "preparation" in attributes:
        rows += [("preparation", attributes["preparation"]), *_solver_rows(attributes)]
    allowed = size_text(attributes["plan"]["budget"]["memory"])
    rows += [
        ("time", duration_text(cost["seconds"]) + (", resumed" if cost["resumed"] else "")),
        ("peak memory", f"{size_text(cost['memory'])} of {allowed}"),
        *_excess_rows(attributes),
    ]
    rows += [("given up", lost) for lost in attributes["plan"].get("given_up", ())]
    sections, audited = [Section("Run", rows)], estimates(run)
    if summary:
        sections += _label_sections(run, summary, audited)
    elif shares := attributes.get("shares"):
        table = [
            (name, f"{share:.1%}")
            for name, share in zip(attributes["classes"], shares["predicted"], strict=True)
        ]
        sections.append(_class_section(table, ("class", "predicted"), audited))
        rows += _coverage_rows(shares["unreached"])
        if shares.get("unlike"):
            rows.append(("warning", UNLIKE))
    else:
        if labels := run.stored_labels:
            lone = f"{len(labels):,}, all '{labels.classes[0]}'. Predictions need a second class."
            rows.append(("labels", f"{lone} suggest looks for one."))
        rows += _edit_rows(run)
    if audited:
        sections.insert(2 if summary else 1, audit_section(audited))
    return sections


def _appended_rows(attributes: Attributes) -> list[tuple[str, str]]:
    if not (batches := attributes.get("appended")):
        return []
    rows, added = attributes["rows"], sum(batch["rows"] for batch in batches)
    last = f"rows {rows - batches[-1]['rows']:,} to {rows - 1:,}"
    told = f"{added:,} rows in {len(batches):,} batches, the last being {last}"
    lines = [("appended", told if batches[1:] else last)]
    if any(batch["unlike"] for batch in batches):
        lines.append(("advice", f"appended rows are unlike the fitted ones. {REFIT}"))
    elif added > rows - added:
        lines.append(("advice", f"more rows were appended than fitted. {REFIT}"))
    return lines


def _excess_rows(attributes: Attributes) -> list[tuple[str, str]]:
    rows, planned = [], attributes["plan"]["budget"]["memory"]
    for name, cost in (
        ("the job", attributes["cost"]),
        ("classify", attributes.get("classify_cost")),
        ("append", attributes.get("append_cost")),
    ):
        if cost and (excess := cost["memory"] - (budget := cost.get("budget", planned))) > 0:
            passed = f"{name} exceeded its memory budget of {size_text(budget)}"
            rows.append(("over budget", f"{passed} by {size_text(excess)}"))
    return rows


def score_sections(scores: Scores) -> list[Section]:
    low, high = scores["accuracy_interval"]
    rows = [
        (
            "rows",
            f"{scores['rows']:,}, without {scores['skipped']:,} whose labels the run was given",
        ),
        ("accuracy", f"{scores['accuracy']:.2%} (95% interval {low:.2%} to {high:.2%})"),
        ("balanced accuracy", f"{scores['balanced_accuracy']:.2%}"),
        ("calibration error", f"{scores['calibration_error']:.3f}"),
    ]
    if scores["auc"] is not None:
        rows.append(("AUC", f"{scores['auc']:.4f}"))
    table = [
        (
            e["class"],
            f"{e['rows']:,}",
            *(_share(e[name]) for name in ("precision", "recall")),
            *(
                "-" if e[name] is None else f"{e[name]:.4f}"
                for name in ("auc", "average_precision")
            ),
        )
        for e in scores["per_class"]
    ]
    header = ("class", "rows", "precision", "recall", "AUC", "average precision")
    return [Section("Scores", rows), Section("Classes", table, header, len(table), figures=True)]


def _label_sections(
    run: StoredRun, summary: dict[str, Any], audited: dict[str, Any] | None
) -> list[Section]:
    rows = [("labels", f"{summary['labels']:,} in {len(summary['per_class'])} classes")]
    rows += _edit_rows(run)
    if not (audited and audited["accuracy"]):
        rows.append(("estimated accuracy", _estimate(summary)))
        if summary["labels_alone"]:
            rows.append(("labelled rows alone", with_interval(summary["labels_alone"])))
    rows += _coverage_rows(summary["unreached_share"])
    if groups := summary.get("novel_groups"):
        sizes = " + ".join(f"{group['share']:.1%}" for group in groups)
        seem = f"{sizes} of the rows seem to be of no labelled class. suggest goes there first."
        rows.append(("novel groups", seem))
    blend = [f"{name} {share:.0%}" for name, share in summary["experts"].items() if share >= 0.01]
    if len(blend) > 1:
        rows.append(("blend", ", ".join(blend)))
    if summary["suspects"]:
        rows.append(("labels to check", "rows " + ", ".join(map(str, summary["suspects"][:10]))))
    # Labels that cannot speak for the whole cannot speak for a class.
    scores = ("precision", "recall") if summary["accuracy"] else ()
    table = [
        (
            e["class"],
            f"{e['labels']:,}",
            *(_share(e[name]) for name in (*scores, "predicted_share")),
        )
        for e in summary["per_class"]
    ]
    header = ("class", "labels", *scores, "predicted")
    return [Section("Predictions", rows), _class_section(table, header, audited)]


def _class_section(
    table: Sequence[tuple[Any, ...]], header: tuple[str, ...], audited: dict[str, Any] | None
) -> Section:
    """With the audit's shares, also of classes that only it has met."""
    if audited and (shares := audited["shares"]):
        lines = {str(line[0]): line[1:] for line in table}
        lines |= {
            str(name): ("-",) * (len(header) - 1) for name in shares if str(name) not in lines
        }
        spans = {str(name): f"{s['low']:.1%} to {s['high']:.1%}" for name, s in shares.items()}
        table = [(name, *line, spans[name]) for name, line in lines.items()]
        header += ("audited share",)
    return Section("Classes", table, header, figures=True)


def _edit_rows(run: StoredRun) -> list[tuple[str, str]]:
    changes, rows = dict(run.attributes.get("changes") or {}), []
    notes, join = changes.pop("notes", ()), changes.pop("join", "")
    always = ("added", "changed", "ignored") if "changed" in changes else ()
    if counts := [
        f"{count:,} {name}" for name, count in changes.items() if count or name in always
    ]:
        rows.append(("last change", ", ".join(counts)))
    if join:
        rows.append(("joined", join))
    if skipped := load_if_held(run, schema.SKIPPED):
        rows.append(("skipped rows", f"{len(skipped['rows']):,}"))
    return [*rows, *(("note", note) for note in notes)]


def _solver_rows(attributes: Attributes) -> list[tuple[str, str]]:
    solver, rows = attributes["solver"], []
    if "residuals" in solver:
        model, worst = attributes["plan"]["model"], max(solver["residuals"])
        wanted = model["tolerance"]
        if model.get("is_relative"):
            wanted *= max(solver["last_gap"], 1e-3)
        is_short = worst > wanted and model["iterations"] > ONE_CYCLE
        short = f", short of the tolerance {wanted:.2g}" if is_short else ""
        residuals = f"residuals up to {worst:.1e} after {solver['passes']} passes{short}"
        rows.append(("graph", f"{solver['nodes']:,} distinct rows; {residuals}"))
    if "sigma" in solver:
        steps = (
            f"; {solver['steps']} steps, the last changed {solver['change']:.1e}"
            if "steps" in solver
            else ""
        )
        rows.append(("kernel", f"σ = {solver['sigma']:.4g}{steps}"))
    return rows


def _coverage_rows(unreached: float) -> list[tuple[str, str]]:
    if unreached < PARTIAL_COVER:
        return []
    gap = f"none reaches {unreached:.0%} of the rows"
    return [("coverage", f"the labels cover only part of the data: {gap}. Try suggest.")]


def _estimate(summary: dict[str, Any]) -> str:
    if accuracy := summary["accuracy"]:
        return with_interval(accuracy)
    cause = summary.get("accuracy_note") or "most classes have a single label"
    return f"unknown: {cause}. An audit measures it: see suggest --random."


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"
