"""The default method on each set as it is stored, beside the best rival picked in hindsight."""

import csv
from pathlib import Path

import numpy as np

import snugfit
from markdown_table import print_table, progress
from public_sets import draw_repeats, load_set, parser_with_data
from scoring import accuracy, predicted_classes

SUPERVISED = ["logistic", "svm"]
FAR_BEHIND = 3  # points


def read_cases(path: Path) -> dict[str, dict[int, dict[str, float]]]:
    """The rivals' accuracy, by set and label count."""
    cases: dict[str, dict[int, dict[str, float]]] = {}
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            name, count = row.pop("data"), int(row.pop("labels"))
            cases.setdefault(name, {})[count] = {rival: float(row[rival]) for rival in row}
    return cases


def mean_accuracy(run: snugfit.Run, truth: np.ndarray, count: int, repeats: int) -> float:
    scores = [
        accuracy(truth, labels, predicted_classes(run.classify(labels, replace=True)))
        for labels in draw_repeats(truth, count, repeats)
    ]
    return float(np.mean(scores))


def cells(ours: float, best: float, supervised: float) -> list[str]:
    return [f"{ours:.1f}", f"{best:.1f}", f"{ours - best:+.1f}", f"{ours - supervised:+.1f}"]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument(
        "--cases",
        type=Path,
        required=True,
        metavar="FILE",
        help="CSV of data,labels,logistic,svm and any other rivals, with accuracy in percent",
    )
    parser.add_argument("--sets", nargs="+", help="only the cases of these sets")
    parser.add_argument("--repeats", type=int, default=3, help="draws of the labels")
    arguments = parser.parse_args()
    cases = read_cases(arguments.cases)
    if unknown := set(arguments.sets or ()) - set(cases):
        parser.error(f"{arguments.cases} has no case of {', '.join(sorted(unknown))}")

    rows, figures = [], []
    for name in arguments.sets or cases:
        progress(name)
        features, truth = load_set(arguments.data, name)
        run = snugfit.fit(features, quiet=True)
        for count, rivals in cases[name].items():
            best = max(rivals, key=rivals.__getitem__)
            ours = mean_accuracy(run, truth, count, arguments.repeats)
            figures.append((ours, rivals[best], max(rivals[model] for model in SUPERVISED)))
            rows.append([name, count, *cells(*figures[-1]), best])
    rows.append(["**mean**", "", *cells(*np.mean(figures, axis=0)), ""])
    print_table(
        f"Accuracy in percent on the unlabelled rows, mean of {arguments.repeats} draws.",
        ["Set", "Labels", "`auto`", "Best rival", "Lead", "Lead on supervised", "Best rival is"],
        rows,
    )
    behind = sum(supervised - ours > FAR_BEHIND for ours, _, supervised in figures)
    print(
        f"`auto` is more than {FAR_BEHIND} points behind the better supervised model "
        f"in {behind} of {len(figures)} cases."
    )


if __name__ == "__main__":
    main()
