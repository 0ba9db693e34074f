"""Storage budgets, as in the Lank paper: snugfit against ClusK+RandSub and ClusK+SmartSub."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import snugfit
from baselines.subsampled import BYTES_PER_ENTRY, random_subset, rows_within, smart_subset
from markdown_table import print_table, progress
from public_sets import Matrix, draw_repeats, load_set, parser_with_data, standardised
from scoring import accuracy, auc, run_scorer
from staged_input import StagedInput

METHODS = ["lank", "sock", "nysck", "auto"]
# The paper merges SRAA's four newsgroups into two classes. Here comp.* and sci.* face the rest.
TECHNICAL_NEWSGROUPS = [1, 2, 3, 4, 5, 11, 12, 13, 14]
Draws = Sequence[np.ndarray]


def score_cells(truth: np.ndarray, draws: Draws, scores: Draws) -> list[str]:
    pairs = list(zip(draws, scores, strict=True))
    return [
        f"{np.mean([accuracy(truth, labels, values > 0) for labels, values in pairs]):.1f}",
        f"{np.mean([auc(truth, labels, values) for labels, values in pairs]):.3f}",
    ]


def baseline_rows(
    features: Matrix, truth: np.ndarray, draws: Draws, count: int, megabytes: int
) -> Iterator[list[str]]:
    rows, points = min(rows_within(megabytes * 10**6), len(truth)), standardised(features)
    if rows <= count:
        yield ["ClusK", "the labelled rows do not fit", "", "", "", ""]
        return
    first = [random_subset(points, labels, rows, seed) for seed, labels in enumerate(draws)]
    second = [
        smart_subset(points, labels, rows, estimate)
        for labels, estimate in zip(draws, first, strict=True)
    ]
    for name, scores in ("ClusK+RandSub", first), ("ClusK+SmartSub", second):
        yield [name, *score_cells(truth, draws, scores), f"{rows:,}", "", ""]


def snugfit_row(staged: StagedInput, draws: Draws, method: str, megabytes: int) -> list[str]:
    with TemporaryDirectory(dir=staged.folder) as folder:
        out, options = Path(folder) / "run.zarr", ["--method", method, "--memory", f"{megabytes}MB"]
        measured = staged.fit_process(draws[0], out, options)
        if measured.failure:
            return [f"`{method}`", measured.failure, "", "", "", ""]
        run = snugfit.open_run(out)
        model, scorer = run.attributes["plan"]["model"], run_scorer(run)
        return [
            f"`{method}`",
            *score_cells(staged.truth, draws, [scorer(labels) for labels in draws]),
            f"{max(model['graph_rows'], model['kernel_rows']):,}",
            f"{measured.peak / 1e6:.0f} MB",
            f"{measured.seconds:.1f} s",
        ]


def compare(name: str, arguments: argparse.Namespace, folder: Path) -> None:
    features, truth = load_set(arguments.data, name)
    if name == "news20":
        truth = np.isin(truth, TECHNICAL_NEWSGROUPS).astype(np.int64)
    staged, count = StagedInput.of(features, truth, folder), arguments.labels
    draws, rows = draw_repeats(truth, count, arguments.repeats), []
    for megabytes in arguments.budgets:
        progress(f"{name}: {megabytes} MB")
        found: list[list[str]] = []
        if arguments.only != "snugfit":
            found += baseline_rows(features, truth, draws, count, megabytes)
        if arguments.only != "baselines":
            found += [snugfit_row(staged, draws, method, megabytes) for method in arguments.methods]
        rows += [[f"{megabytes} MB", *row] for row in found]
    print_table(
        f"{name}: {len(truth):,} rows, {count:,} labelled, mean of {arguments.repeats} draws.",
        ["Budget", "Method", "Accuracy", "AUC", "Rows in the kernel", "Peak", "Time"],
        rows,
    )


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--sets", nargs="+", default=["adult", "news20"], help="two-class")
    parser.add_argument("--budgets", nargs="+", type=int, default=[200, 400, 600], help="in MB")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--only", choices=["snugfit", "baselines"])
    parser.add_argument("--labels", type=int, default=1000, help="the paper has 1000 and 5000")
    parser.add_argument("--repeats", type=int, default=2, help="draws; the paper has 10")
    arguments = parser.parse_args()
    for name in arguments.sets:
        with TemporaryDirectory() as folder:
            compare(name, arguments, Path(folder))
    print(
        "snugfit's budget covers its whole process. ClusK is charged only for its kernel and "
        f"eigenvectors ({BYTES_PER_ENTRY} bytes for each pair of rows), not for Python or the data."
    )


if __name__ == "__main__":
    main()
