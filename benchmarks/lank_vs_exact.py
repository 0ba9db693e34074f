"""Lank against the exact cluster kernel over neighbours k and eigenpairs m, with 10% labelled."""

import argparse

import snugfit
from markdown_table import print_table, progress
from public_sets import draw_repeats, load_set, parser_with_data
from scoring import mean_auc, run_scorer


def compare(name: str, arguments: argparse.Namespace) -> None:
    features, truth = load_set(arguments.data, name)
    draws = draw_repeats(truth, round(len(truth) / 10), arguments.repeats)

    def cell(**options: object) -> str:
        progress(f"{name}: {options}")
        run = snugfit.fit(features, transfer=arguments.transfer, quiet=True, **options)
        return f"{mean_auc(run_scorer(run), truth, draws):.3f}"

    rows = [
        [f"lank, k = {k}"]
        + [cell(method="lank", neighbors=k, components=m) for m in arguments.components]
        for k in arguments.neighbors
    ]
    rows.append(["exact", *(cell(method="exact", components=m) for m in arguments.components)])
    print_table(
        f"{name}: AUC with 10% labelled and `--transfer {arguments.transfer}`, mean of "
        f"{arguments.repeats} draws. With its default m, `exact` has {cell(method='exact')}.",
        ["Method", *(f"m = {m}" for m in arguments.components)],
        rows,
    )


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--sets", nargs="+", default=["australian", "kr-vs-kp"], help="two-class")
    parser.add_argument("--neighbors", nargs="+", type=int, default=[10, 30, 100], help="each k")
    parser.add_argument("--components", nargs="+", type=int, default=[10, 50, 200], help="each m")
    parser.add_argument("--transfer", default="poly-step", help="for both methods")
    parser.add_argument("--repeats", type=int, default=10, help="draws of the labels")
    arguments = parser.parse_args()
    for name in arguments.sets:
        compare(name, arguments)


if __name__ == "__main__":
    main()
