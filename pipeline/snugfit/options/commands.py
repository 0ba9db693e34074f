"""What each command takes, and the decorators that make those a function's parameters."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from typing import Any, Concatenate

from snugfit.options import (
    NO_PRIOR,
    ClassifierOptions,
    JobOptions,
    LabelOptions,
    LocalOptions,
    ModelOptions,
    OutputOptions,
    PathLike,
    SeedOptions,
    parse_names,
    parse_prior,
)
from snugfit.options.declaring import argument, checked, option, proper_share, whole
from snugfit_storage.table_options import TableOptions

DATA_HELP = "the rows: a path, a URL, or from Python an array or a table"
MOVED_HELP = "the input, if it has moved; once for each, if rows were appended"
LABELS_HELP = "an array with an entry for each row, or a CSV of row,label or id,label"


@dataclass
class FitOptions(TableOptions, ModelOptions, JobOptions, LabelOptions, OutputOptions):
    data: Any = argument(DATA_HELP)
    labels: Any = option(None, "L", LABELS_HELP)
    keep_labels: bool = option(
        False, "", "with --overwrite, start from the labels that the run holds"
    )


@dataclass
class EvaluateOptions(JobOptions, LabelOptions):
    labels: Any = option(MISSING, "L", LABELS_HELP)


@dataclass
class ClassifyOptions(JobOptions, LabelOptions):
    labels: Any = option(None, "L", LABELS_HELP)
    replace: bool = option(False, "", "forget the labels that the run holds")
    _: KW_ONLY
    # Without a value, the run's own stay.
    classifier: Any = field(default=None, metadata=fields(ClassifierOptions)[0].metadata)
    class_prior: Any = field(
        default=None,
        metadata={
            **fields(ClassifierOptions)[1].metadata,
            "check": lambda prior, flag: parse_prior(prior, flag) or NO_PRIOR,
        },
    )


@dataclass
class RowsOptions(JobOptions):
    rows: Any = argument("row numbers, or ids as text")


@dataclass
class UnlabelOptions(RowsOptions):
    _: KW_ONLY
    audit: bool = option(False, "", "remove audit labels, not training labels")


@dataclass
class RenameOptions(JobOptions):
    names: Any = argument("the new name of each class that gets one", parse_names)


@dataclass
class AuditOptions(JobOptions, LabelOptions):
    labels: Any = option(None, "L", "of rows drawn at random, in any form that classify takes")
    replace: bool = option(False, "", "forget the audit labels that the run holds")


@dataclass
class CertifyOptions(JobOptions):
    precision: float = option(0.95, "P", "the share of kept labels that are right", proper_share)


@dataclass
class ExplainOptions(LocalOptions):
    row: Any = argument("a row number or an id")
    count: int = option(5, "N", "nearest labelled rows (default: 5)", whole(1, 10_000))


@dataclass
class PredictOptions(TableOptions, JobOptions, OutputOptions):
    data: Any = argument(DATA_HELP)


@dataclass
class AppendOptions(TableOptions, JobOptions, LabelOptions):
    data: Any = argument(DATA_HELP)
    labels: Any = option(None, "L", f"of the new rows, counted from 0: {LABELS_HELP}")


@dataclass
class SuggestOptions(JobOptions, SeedOptions):
    count: int = option(20, "N", "rows (default: 20)", whole(1, 10_000))
    _: KW_ONLY
    random: bool = option(False, "", "draw a fair sample, to audit")
    hunt: Any = option(None, "CLASS", "look for more rows of this class")


@dataclass
class LabellingOptions(JobOptions, SeedOptions):
    show: Any = option(None, "", "column names, an entry for each row, or a function of the row")
    _: KW_ONLY
    data: Any = option(None, "", "the table with those columns (default: the input of the fit)")
    classes: Any = option((), "", "names to offer before any row has them", many=True)
    audit: bool = option(False, "", "label a random sample for the audit, with no guess shown")
    hunt: Any = option(None, "", "look for more rows of this class")
    batch: int = option(10, "", "answers between two rounds of learning", whole(1, 1000))


@dataclass
class ExportOptions(JobOptions):
    file: PathLike = argument("ends in .csv, .parquet or .h5")
    _: KW_ONLY
    min_confidence: float = option(0.0, "P", "leave the label empty below this")
    precision: float | None = option(
        None, "P", "or below the confidence at which the audit certifies this", proper_share
    )
    probabilities: bool = option(True, "", "write a column for each class")
    columns: Sequence[str] = option((), "A,B", "columns of the input to carry along", many=True)
    data: Any = option(None, "DATA", MOVED_HELP, appends=True)


@dataclass
class ReportOptions(LocalOptions):
    out: PathLike = option(MISSING, "FILE.html", "the page to write")


@dataclass
class PlotOptions(LocalOptions, SeedOptions):
    pass


@dataclass
class IngestOptions(TableOptions, LocalOptions):
    source: Any = argument(DATA_HELP)
    dest: PathLike = argument("a path or URL for the Zarr store")
    _: KW_ONLY
    overwrite: bool = option(False, "", "replace an ingested store")


def idle_options(kind: Any) -> list[str]:
    """Work in the calling process accepts these unused, so that one set of budgets serves all."""
    return [name for name in vars(JobOptions()) if name not in kind.__dataclass_fields__]


def takes[**Given, Options, Result](
    kind: Callable[Given, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Given, Result]]:
    """A function of checked options becomes a function of their fields."""
    return functools.partial(_spread, kind, 0, {})


def method_takes[**Given, Options, Result](
    kind: Callable[Given, Options],
) -> Callable[[Callable[[Any, Options], Result]], Callable[Concatenate[Any, Given], Result]]:
    """The same for a method of a run, whose short work is quiet by default."""
    return functools.partial(_spread, kind, 1, {"quiet": True})


def _spread(kind: Any, leading: int, defaults: dict[str, Any], function: Any) -> Any:
    idle = idle_options(kind)

    @functools.wraps(function)
    def spread(*values: Any, **keywords: Any) -> Any:
        given = defaults | {name: value for name, value in keywords.items() if name not in idle}
        signature.bind(*values, **given)  # a misspelt keyword is refused in the function's terms
        return function(*values[:leading], checked(kind(*values[leading:], **given)))

    own = inspect.signature(function)
    declared = inspect.signature(kind).parameters.values()
    listed = [p.replace(default=defaults.get(p.name, p.default)) for p in declared]
    signature = own.replace(parameters=[*list(own.parameters.values())[:leading], *listed])
    lines = [f"{entry.name}: {entry.metadata['help']}" for entry in fields(kind)]
    spread.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    vars(spread)["__signature__"] = signature
    return spread
