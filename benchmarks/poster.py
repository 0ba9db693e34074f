"""The table of the SoCK and NysCK poster: AUC on the unlabelled rows, with 10% labelled."""

import numpy as np
from threadpoolctl import threadpool_limits

import snugfit
from baselines.harmonic import class_mass_normalised, harmonic
from baselines.supervised import gaussian_svm, nearest_neighbour
from baselines.tsvm import transductive_svm
from markdown_table import print_table, progress
from public_sets import draw_repeats, load_set, parser_with_data, standardised
from scoring import mean_auc, run_scorer

METHODS = ["exact", "sock", "nysck", "auto"]
BASELINES = {
    "1-NN": nearest_neighbour,
    "Harmonic": harmonic,
    "CMN": class_mass_normalised,
    "TSVM": transductive_svm,
    "SVM": gaussian_svm,
}
# As printed on the poster, where `exact` is called ClusK.
PRINTED_COLUMNS = ["1-NN", "Harmonic", "CMN", "TSVM", "exact", "sock", "nysck"]
PRINTED = {
    "australian": [0.743, 0.754, 0.754, 0.851, 0.873, 0.902, 0.897],
    "credit-a": [0.805, 0.874, 0.864, 0.894, 0.901, 0.884, 0.896],
    "credit-g": [0.591, 0.670, 0.670, 0.700, 0.711, 0.723, 0.705],
    "diabetes": [0.640, 0.737, 0.737, 0.781, 0.801, 0.775, 0.757],
    "german": [0.587, 0.665, 0.665, 0.655, 0.691, 0.710, 0.669],
    "kr-vs-kp": [0.821, 0.917, 0.917, 0.928, 0.990, 0.985, 0.980],
    "splice": [0.678, 0.782, 0.782, 0.825, 0.899, 0.891, 0.823],
    "svmguide3": [0.605, 0.645, 0.643, 0.629, 0.769, 0.701, 0.771],
}
GROUPS = {"snugfit": METHODS, "baselines": list(BASELINES)}


def measure(column: str, features: np.ndarray, truth: np.ndarray, repeats: int) -> float:
    draws = draw_repeats(truth, round(len(truth) / 10), repeats)
    if column in METHODS:
        return mean_auc(run_scorer(snugfit.fit(features, method=column, quiet=True)), truth, draws)
    with threadpool_limits(1):  # more threads slow matrices this small
        return mean_auc(BASELINES[column](standardised(features)), truth, draws)


def cell(column: str, measured: float, printed: np.ndarray) -> str:
    if column not in PRINTED_COLUMNS:
        return f"{measured:.3f}"
    return f"{measured:.3f} ({printed[PRINTED_COLUMNS.index(column)]:.3f})"


def main() -> None:
    everything = [*BASELINES, *METHODS]
    parser = parser_with_data(__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(PRINTED), default=list(PRINTED))
    parser.add_argument("--only", nargs="+", choices=[*GROUPS, *everything], default=everything)
    parser.add_argument("--repeats", type=int, default=30, help="draws of the labels")
    arguments = parser.parse_args()
    columns = [column for name in arguments.only for column in GROUPS.get(name, [name])]

    results = {}
    for name in arguments.sets:
        progress(name)
        features, truth = load_set(arguments.data, name)
        measured = [measure(column, features, truth, arguments.repeats) for column in columns]
        results[name] = np.array(measured), np.array(PRINTED[name])
    results["**mean**"] = tuple(
        np.mean(side, axis=0) for side in zip(*results.values(), strict=True)
    )
    print_table(
        f"AUC with 10% labelled, mean of {arguments.repeats} draws. "
        "The poster's printed figures are in brackets.",
        ["Set", *columns],
        (
            [name, *(cell(*pair, printed) for pair in zip(columns, measured, strict=True))]
            for name, (measured, printed) in results.items()
        ),
    )
    print(
        "Categories are one-hot here. The poster's column counts suggest integer codes for "
        "credit-a, credit-g, kr-vs-kp and splice; one-hot helps most on splice."
    )


if __name__ == "__main__":
    main()
