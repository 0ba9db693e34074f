"""The time of each way to call snugfit, and how a fit divides its work, on one input."""

import argparse
import itertools
import shutil
import statistics
import sys
import timeit
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import snugfit
from contenders import label_count, parser_with_draws
from markdown_table import print_table, progress
from passes import print_passes, print_traces, traced
from peak import Measured, measure_python
from public_sets import draw_labels, draw_repeats
from snugfit_storage.store import open_store
from staged_input import StagedInput, read_features, stage_input

SMALL_ROWS = 2000
THREADS, WORKERS = "--threads 2", "--workers 2 --threads 1"
PARTS = ["commands", "calls", "passes", "s3"]


def commands(
    staged: StagedInput, labels: np.ndarray, other_labels: np.ndarray, memory: str
) -> Iterator[tuple[str, Measured]]:
    budget = ["--memory", memory, "--quiet"]

    def command(*words: object) -> Measured:
        return measure_python(["-m", "snugfit", *words, *budget, *THREADS.split()])

    with TemporaryDirectory(dir=staged.folder) as name:
        folder, run = Path(name), Path(name) / "run.zarr"
        yield f"fit {THREADS}", staged.fit_process(labels, run, [*budget, *THREADS.split()])
        labelled = ["--labels", staged.save_labels(other_labels)]
        yield "classify", command("classify", run, *labelled, "--replace")
        yield "predict", command("predict", run, staged.features, "--out", folder / "new.zarr")
        yield "suggest --count 20", command("suggest", run, "--count", 20)
    with TemporaryDirectory(dir=staged.folder) as name:
        run = Path(name) / "run.zarr"
        yield f"fit {WORKERS}", staged.fit_process(labels, run, [*budget, *WORKERS.split()])
    yield "--help", measure_python(["-m", "snugfit", "--help"])


def time_commands(staged: StagedInput, draws: Sequence[np.ndarray], memory: str) -> None:
    measured = defaultdict(list)
    for labels, other_labels in itertools.pairwise(draws):
        for name, one in commands(staged, labels, other_labels, memory):
            progress(f"{name}: {one.failure or f'{one.seconds:.2f} s'}")
            measured[f"`snugfit {name}`"].append(one)
    title = f"Whole processes at `--memory {memory}`. `predict` is given all the fitted rows."
    print_times(title, measured)


def print_times(title: str, measured: dict[str, list[Measured]]) -> None:
    seconds = {
        name: statistics.mean(one.seconds for one in all_draws)
        for name, all_draws in measured.items()
        if not any(one.failure for one in all_draws)
    }
    rows, fit = [], seconds.get(next(iter(measured)))
    for name, all_draws in measured.items():
        failure = next((one.failure for one in all_draws if one.failure), None)
        ratio = f"{seconds[name] / fit:.3f}" if fit and not failure else ""
        peak = f"{max(one.peak for one in all_draws) / 1e6:.0f} MB"
        rows.append([name, failure or f"{seconds[name]:.2f} s", ratio, peak])
    print_table(title, ["Command", "Time", "Against the first", "Peak"], rows)


def time_on_s3(staged: StagedInput, draws: Sequence[np.ndarray], memory: str) -> None:
    """Against a SeaweedFS server on loopback, which shares the cores."""
    import pytest

    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from servers import seaweedfs

    (folder := staged.folder / "weed").mkdir()
    measured, budget = defaultdict(list), ["--memory", memory, "--quiet"]
    with pytest.MonkeyPatch.context() as patch, seaweedfs(folder, patch):
        uploaded = open_store(f"s3://snugfit/{staged.features.name}")
        for path in filter(Path.is_file, [staged.features, *staged.features.rglob("*")]):
            key = path.relative_to(staged.features.parent).as_posix()
            open_store("s3://snugfit").write(key, [path.read_bytes()])
        near, far = staged.folder / "near.zarr", "s3://snugfit/run.zarr"
        places = {
            "all on disk": [staged.features, near],
            "input on S3": [uploaded.location, near],
            "input and run on S3": [uploaded.location, far, "--scratch", staged.folder / "scratch"],
            "all on S3": [uploaded.location, far],
        }
        for labels, (name, (data, run, *more)) in itertools.product(draws, places.items()):
            labelled = ["--labels", staged.save_labels(labels)]
            line = ["-m", "snugfit", "fit", data, *labelled, "--out", run, *more, *budget]
            measured[name].append(one := measure_python(line))
            progress(f"{name}: {one.failure or f'{one.seconds:.2f} s'}")
            open_store(run).remove()
    print_times(f"`fit` at `--memory {memory}`, with SeaweedFS on the same cores.", measured)


def calls(
    staged: StagedInput, draws: Sequence[np.ndarray], arguments: argparse.Namespace
) -> Iterator[tuple[str, Callable[[], object]]]:
    out, turns = staged.folder / "run.zarr", itertools.cycle(draws)
    run = snugfit.fit(staged.features, draws[-1], out=out, memory=arguments.memory, quiet=True)
    many = read_features(staged.features, arguments.predict_rows)
    few, few_truth = read_features(staged.features, SMALL_ROWS), staged.truth[:SMALL_ROWS]
    count = min(label_count(arguments, few_truth), len(few_truth) // 2)
    few_labels = draw_labels(few_truth, count, seed=0)
    size, classifier = f"{few.shape[0]:,} rows", snugfit.ClusterKernelClassifier()

    def predict(rows: int) -> np.ndarray:
        return run.predict(many[:rows], quiet=True).prediction[:]

    yield f"`snugfit.fit`, {size}", lambda: snugfit.fit(few, few_labels, quiet=True)
    yield (
        f"`ClusterKernel.fit_transform`, {size}",
        lambda: snugfit.ClusterKernel().fit_transform(few),
    )
    yield f"`ClusterKernelClassifier.fit`, {size}", lambda: classifier.fit(few, few_labels)
    yield "`ClusterKernelClassifier.predict`, 1 row", lambda: classifier.predict(few[:1])
    yield "`run.predict`, 1 row", lambda: predict(1)
    yield f"`run.predict`, {many.shape[0]:,} rows", lambda: predict(many.shape[0])
    yield "`run.classify`", lambda: run.classify(next(turns), replace=True, quiet=True)
    yield "`run.suggest(20)`", lambda: run.suggest(20, quiet=True)


def time_calls(
    staged: StagedInput, draws: Sequence[np.ndarray], arguments: argparse.Namespace
) -> None:
    rows = []
    for name, call in calls(staged, draws, arguments):
        progress(name)
        _warming, *times = timeit.repeat(call, number=1, repeat=len(draws))
        rows.append([name, f"{statistics.mean(times):.3f} s"])
    print_table("Warm calls in Python.", ["Call", "Time"], rows)


def trace_fits(staged: StagedInput, draws: Sequence[np.ndarray], memory: str) -> None:
    for title, where in {THREADS: {"threads": 2}, WORKERS: {"workers": 2, "threads": 1}}.items():
        traces = []
        for labels in draws:
            progress(f"passes of fit {title}")
            with (
                TemporaryDirectory(dir=staged.folder) as folder,
                traced(where.get("workers", 1)) as trace,
            ):
                out = Path(folder) / "run.zarr"
                snugfit.fit(staged.features, labels, out=out, memory=memory, quiet=True, **where)
            traces.append(trace)
        print_traces(f"`{title}`", traces, with_requests=title == THREADS)
        print_passes(traces[0])


def main() -> None:
    parser = parser_with_draws(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="these parts")
    parser.add_argument("--memory", default="1GB", help="the budget of the fits and commands")
    parser.add_argument("--predict-rows", type=int, default=50_000, help="for `run.predict`")
    arguments = parser.parse_args()
    with TemporaryDirectory(dir=arguments.scratch.resolve()) as folder:
        staged = stage_input(arguments, Path(folder))
        count = label_count(arguments, staged.truth)
        # One more, so that `classify` always has new labels to learn.
        draws = draw_repeats(staged.truth, count, arguments.draws + 1)
        print(f"{len(staged.truth):,} rows, {count:,} labels, means of {arguments.draws} draws.\n")
        if "commands" in arguments.only:
            time_commands(staged, draws, arguments.memory)
        if "calls" in arguments.only:
            time_calls(staged, draws, arguments)
        if "passes" in arguments.only:
            trace_fits(staged, draws[:-1], arguments.memory)
        if "s3" in arguments.only and shutil.which("weed"):
            time_on_s3(staged, draws[:-1], arguments.memory)
        elif "s3" in arguments.only:
            print("S3 was not timed: SeaweedFS's `weed` is not on PATH.")


if __name__ == "__main__":
    main()
