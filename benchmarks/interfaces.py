"""The time of each way to call snugfit, on one input."""

import argparse
import statistics
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import snugfit
from markdown_table import print_table, progress
from peak import Measured, measure_python
from public_sets import draw_labels
from staged_input import StagedInput, parser_with_input, read_features, stage_input

SMALL_ROWS = 2000
PARALLELISM = ["--threads 2", "--workers 2 --threads 1"]


def commands(
    staged: StagedInput, labels: np.ndarray, out: Path, memory: str
) -> Iterator[tuple[str, Callable[[], Measured]]]:
    """The fits leave a run at `out` for all that follows."""

    def command(*words: object) -> Callable[[], Measured]:
        return partial(measure_python, ["-m", "snugfit", *words])

    budget, labelled = ["--memory", memory], ["--labels", staged.save_labels(labels)]
    yield "--help", command("--help")
    for where in PARALLELISM:
        options = [*budget, "--overwrite", *where.split()]
        yield f"fit {where}", partial(staged.fit_process, labels, out, options)
    yield "classify", command("classify", out, *labelled, "--replace", *budget)
    yield "suggest --count 20", command("suggest", out, "--count", 20, *budget)


def calls(
    staged: StagedInput, labels: np.ndarray, run: snugfit.Run, arguments: argparse.Namespace
) -> Iterator[tuple[str, Callable[[], object]]]:
    many = read_features(staged.features, arguments.predict_rows)
    few = read_features(staged.features, SMALL_ROWS)
    few_labels = draw_labels(staged.truth[:SMALL_ROWS], arguments.labels, seed=0)
    size, classifier = f"{few.shape[0]:,} rows", snugfit.ClusterKernelClassifier()
    yield f"`snugfit.fit`, {size}", lambda: snugfit.fit(few, few_labels, quiet=True)
    yield (
        f"`ClusterKernel.fit_transform`, {size}",
        lambda: snugfit.ClusterKernel().fit_transform(few),
    )
    yield f"`ClusterKernelClassifier.fit`, {size}", lambda: classifier.fit(few, few_labels)
    yield "`ClusterKernelClassifier.predict`, 1 row", lambda: classifier.predict(few[:1])
    yield "`run.predict`, 1 row", lambda: run.predict(many[:1]).prediction[:]
    yield f"`run.predict`, {many.shape[0]:,} rows", lambda: run.predict(many).prediction[:]
    yield "`run.classify`", lambda: run.classify(labels, replace=True)
    yield "`run.suggest(20)`", lambda: run.suggest(20)


def main() -> None:
    parser = parser_with_input(__doc__)
    parser.add_argument("--memory", default="1GB", help="the budget of the commands")
    parser.add_argument("--predict-rows", type=int, default=50_000, help="for the large predict")
    parser.add_argument("--repeats", type=int, default=3, help="timings of each")
    arguments = parser.parse_args()
    rows = []
    with TemporaryDirectory(dir=arguments.scratch.resolve()) as folder:
        staged, out = stage_input(arguments, Path(folder)), Path(folder) / "run.zarr"
        labels = draw_labels(staged.truth, arguments.labels, seed=0)
        for name, command in commands(staged, labels, out, arguments.memory):
            progress(name)
            found = [command() for _ in range(arguments.repeats)]
            failure = next((one.failure for one in found if one.failure), None)
            seconds = statistics.median(one.seconds for one in found)
            peak = f"{max(one.peak for one in found) / 1e6:.0f} MB"
            rows.append([f"`snugfit {name}`", failure or f"{seconds:.2f} s", peak])
        for name, call in calls(staged, labels, snugfit.open_run(out), arguments):
            progress(name)
            _warming, *times = timeit.repeat(call, number=1, repeat=1 + arguments.repeats)
            rows.append([name, f"{statistics.median(times):.3f} s", ""])
    print_table(
        f"A run of {len(labels):,} rows with {arguments.labels:,} labels, median of "
        f"{arguments.repeats}. Commands are whole processes at `--memory {arguments.memory}`; "
        "Python calls are warm.",
        ["Interface", "Time", "Peak"],
        rows,
    )


if __name__ == "__main__":
    main()
