"""The groups of options, each declared once for Python, the estimators and the command line."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from snugfit.options.declaring import choice, option, positive, whole
from snugfit.units import parse_duration, parse_size
from snugfit_storage.errors import SnugfitError

PathLike = str | os.PathLike[str]
PRIOR_EXAMPLE = "as in fraud=0.005,ok=0.995, or uniform or none"
NO_PRIOR = "none"


def parse_prior(prior: Any, flag: str) -> dict[str, float] | str | None:
    if isinstance(prior, str) and prior in ("uniform", NO_PRIOR):
        return None if prior == NO_PRIOR else prior
    try:
        is_mapping = hasattr(prior, "items")
        pairs = prior.items() if is_mapping else (p.rsplit("=", 1) for p in prior.split(","))
        shares = {str(name).strip(): float(share) for name, share in pairs}
    except AttributeError, TypeError, ValueError:
        raise SnugfitError(f"Cannot read {flag} {prior!r}. Write it {PRIOR_EXAMPLE}.") from None
    if not all(0 < share <= 1 for share in shares.values()) or sum(shares.values()) > 1.02:
        raise SnugfitError(f"{flag} takes shares above 0 that sum to 1, {PRIOR_EXAMPLE}.")
    return shares or None


def parse_names(names: Any, _flag: str) -> dict[Any, Any]:
    if not hasattr(names, "items") or any(new is None for _, new in names.items()):
        raise SnugfitError(f"Cannot read the names {names!r}. Write them as {{'old': 'new'}}.")
    return dict(names.items())


@dataclass(kw_only=True)
class SeedOptions:
    """randomness"""

    seed: int = option(0, "N", "fixes every random choice", whole(0, 2**62))


@dataclass(kw_only=True)
class EmbeddingOptions(SeedOptions):
    """model (chosen from the data and the budgets by default)"""

    method: str = choice("how the eigenpairs are found", "auto", "lank", "sock", "nysck", "exact")
    transfer: str = choice(
        "the weights of the eigenvectors",
        "auto",
        "poly-step",
        "green",
        "linear",
        "step",
        "polynomial",
    )
    kind: str = choice("of the data", "auto", "table", "embedding", "pixels", "cells", "text")
    scale: str = choice("column scaling", "auto", "none", "standard")
    metric: str = choice("distance", "auto", "euclidean", "cosine")
    reduce: str | int = option(
        "auto", "N", "dimensions: auto, none or a number", whole(1, 10_000, "auto", "none")
    )
    neighbors: int | None = option(None, "K", "of each row in the graph", whole(1, 1000))
    components: int | None = option(None, "M", "eigenpairs", whole(2, 10_000))
    landmarks: int | None = option(None, "N", "for the Gaussian kernel", whole(2, 50_000))
    iterations: int | None = option(None, "N", "most passes, or steps of sock", whole(1, 10**6))
    sigma: float | None = option(None, "S", "the kernel is exp(-|x-y|^2 / 2S^2)", positive)
    tol: float | None = option(None, "T", "largest residual, or change in a step of sock", positive)
    every_row: bool = option(False, "", "find the eigenpairs from all rows, whatever that takes")
    keep_graph: bool = option(False, "", "store the affinity matrix in the run")


@dataclass(kw_only=True)
class ClassifierOptions:
    """classifier"""

    classifier: str = choice("the linear model", "auto", "ridge", "svm")
    class_prior: Mapping[str, float] | str | None = option(
        None, "SHARES", f"among all rows, {PRIOR_EXAMPLE}", parse_prior
    )


@dataclass(kw_only=True)
class ModelOptions(ClassifierOptions, EmbeddingOptions):
    """All that decides the answer."""


@dataclass(kw_only=True)
class LocalOptions:
    """memory and progress"""

    # The checks leave bytes and seconds in the budgets, which are given as text or numbers.
    memory: int | Any = option(
        None, "500MB", "peak of all processes (default: half of what is available)", parse_size
    )
    quiet: bool = option(False, "", "print no progress")


@dataclass(kw_only=True)
class JobOptions(LocalOptions):
    """other budgets, and the cluster"""

    disk: int | Any = option(
        None, "20GB", "scratch plus output (default: four fifths of the free space)", parse_size
    )
    time: float | Any = option(None, "10min", "wall time", parse_duration)
    threads: int | None = option(
        None, "N", "tasks at once in each process (default: the usable cores)", whole(1, 1024)
    )
    workers: int | None = option(None, "N", "start a local Dask cluster", whole(1, 1024))
    scheduler: str | None = option(None, "ADDRESS", "use a running Dask cluster")
    client: Any = option(None, "", "a distributed.Client", python_only=True)
    scratch: PathLike | None = option(
        None, "FOLDER", "for intermediate data (default: beside the output)"
    )
    block_rows: int | None = option(
        None, "N", "pin the block size, which changes only rounding", whole(16, 2**26)
    )


@dataclass(kw_only=True)
class OutputOptions:
    """output"""

    out: PathLike | None = option(None, "RUN", "a path or URL for the Zarr group")
    overwrite: bool = option(False, "", "replace a run, once the new one is whole")


@dataclass(kw_only=True)
class LabelOptions:
    """labels"""

    unlabeled: Any = option(None, "VALUE", "marks unlabelled rows in place of -1", repeats=True)
