"""The run format: where each member lies, what it holds, and how earlier formats are read.

To change it, raise FORMAT_VERSION if that version has been released, and give each group whose
fields change an upgrade. A group has its own version, since `classify` rewrites only some of them.
Upgrades spell out their numbers: a stored run must not follow today's constants.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray, read_metadata, trusting_metadata, write_group

FORMAT_VERSION = 2
PRODUCER = "snugfit"


class SolverReport(TypedDict, total=False):
    nodes: int
    passes: int
    last_gap: float
    residuals: list[float]
    sigma: float
    steps: int
    change: float


class Appended(TypedDict):
    """One batch of appended rows."""

    rows: int
    input: str | None
    input_digest: str | None
    table: dict[str, Any]  # how its table was read, and its column of ids, or its `obs_columns`
    attempt: str
    novel: int | None  # rows, if the run had a classifier
    unlike: bool


class Attributes(TypedDict, total=False):
    """Of the root group. docs/run-format.md says what each one means."""

    producer: str
    format_version: int
    complete: bool
    revision: str
    written: dict[str, str]  # by member, the revision that last wrote it
    rows: int
    classes: list[Any]
    unlabeled: list[str]
    plan: dict[str, Any]
    cost: dict[str, Any]
    # Only from `fit` and `classify`:
    model_id: str
    input: str | None
    input_digest: str | None
    obs_columns: dict[str, str] | None
    options: dict[str, Any]
    preparation: str
    solver: SolverReport
    summary: dict[str, Any] | None
    classify_cost: dict[str, Any]
    changes: dict[str, Any] | None
    # Only from `append`:
    appended: list[Appended]
    append_cost: dict[str, Any]
    # Only from `predict`:
    shares: dict[str, Any] | None


def upgrade_attributes(stored: Any) -> Attributes:
    if stored["format_version"] == 1:
        stored["plan"]["model"].setdefault("anchors", 1024)  # it did not record them
    return stored


@dataclass(frozen=True)
class Group:
    """Named arrays and numbers that plain Zarr opens: the numbers are attributes."""

    path: str
    fields: str  # with spaces between them
    optional: str = ""
    upgrades: Mapping[int, Callable[[Record], Record]] = field(default_factory=dict)  # from each

    def save(self, run: Store, record: Mapping[str, Any]) -> None:
        if wrong := (record.keys() - self.optional.split()) ^ set(self.fields.split()):
            raise TypeError(f"the run format and the code differ in {self.path}: {sorted(wrong)}")
        store = run / self.path
        arrays = [name for name, value in record.items() if np.ndim(value)]
        for name in arrays:
            array = np.asarray(record[name])
            RowArray.create(store / name, array.shape, array.dtype, len(array)).write(0, array)
        scalars = {name: np.asarray(record[name]).item() for name in record if name not in arrays}
        write_group(store, {"format_version": FORMAT_VERSION, "scalars": scalars, "arrays": arrays})

    def load(self, run: Store) -> Record:
        """In today's format, whichever it was written in."""
        store = run / self.path
        stored = read_metadata(store)["attributes"]
        with trusting_metadata(store):
            arrays = {name: RowArray.open(store / name)[:] for name in stored["arrays"]}
            record = stored["scalars"] | arrays
        for version in range(stored.get("format_version", 1), FORMAT_VERSION):
            if version in self.upgrades:
                record = self.upgrades[version](record)
        return record


def _adding(**values: Any) -> Callable[[Record], Record]:
    return lambda record: values | record


def _reduction_of_format_1(record: Record) -> Record:
    kind = "table" if record.pop("is_table", "flags" in record) else "embedding"
    wide = {"wide_form": "none", "wide_columns": 0, "wide_width": 0, "wide_mean": 0.0}
    return record | wide | {"largest": 1e4, "kind": kind, "side": NOTHING, "lengths": NOTHING}


NOTHING = np.empty(0, np.int64)
VIRTUAL_SAMPLES, EIGENVALUES, IDS = "virtual_samples", "eigenvalues", "ids"
PREDICTION, PROBABILITY, NOVELTY = "prediction", "probability", "novelty"
KEPT_GRAPH = "graph"  # a CSR matrix: indptr, indices and data
REDUCED_ROWS, WIDE_ROWS, LINKS = "model/reduced", "model/wide", "model/links"
TABLE_SCHEMA = "model/schema"  # in its attribute "schema"
NODE_POINTS, NODE_VECTORS = "model/graph/points", "model/graph/vectors"  # an array for each block

MODEL = Group(
    "model",
    "has_graph has_kernel transfer polynomial_degree spare_leading "
    "least_eigenvalue green_mode green_floor green_cap least_shift",
    upgrades={
        1: _adding(
            has_graph=False,
            has_kernel=False,
            polynomial_degree=3,
            spare_leading=9,
            least_eigenvalue=1e-7,
            green_mode=3,
            green_floor=0.01,
            green_cap=0.1,
            least_shift=1e-6,
        )
    },
)
REDUCTION = Group(
    "model/reduction",
    "directions offset renormalise unit largest gain kind side lengths "
    "wide_form wide_columns wide_width wide_mean",
    optional="cosine centre knee columns flags measured",  # by the kind of scaling
    upgrades={1: _reduction_of_format_1},
)
DATA_SUMMARY = Group("model/sketch", "points spread radius")
GRAPH = Group(
    "model/graph",
    "eigenvalues means neighbors probes edge_decay edge_plateau same_point least_divisor "
    "centroids cell_starts region_starts block_starts near_cells pool_starts tie_break "
    "centres first_child children region",
    upgrades={
        1: _adding(
            edge_decay=4.0,
            edge_plateau=0.5,
            same_point=1e-5,
            least_divisor=0.5,
            tie_break=2e-4,
            pool_starts=NOTHING,
        )
    },
)
KERNEL = Group("model/kernel", "landmarks width weights eigenvalues")
LABELS = Group("model/labels", "rows codes belief")
POOL = Group("model/pool", "rows radii indptr indices weights points edge_decay edge_plateau")
BLEND = Group(
    "model/classifier",
    "members offsets noise floor ordinary least_trust "
    "mass log_radii mass_edge mass_slope gap_edge unseen_gap_edge gap_slope",
)
SCORER_FIELDS = {
    "linear": "view weights offsets",
    "logistic": "columns column_weights point_weights offsets",
    "kernel": "view scales anchors is_laplace width weights offsets",
    "diffused": "codes masses rest classes power",
    "trees": "columns starts left right features thresholds value_starts value_codes values "
    "offsets are_votes",
}


def member(number: int, form: str = "") -> Group:
    """One expert of the blend. Its form is needed only to save it."""
    own = "name scale centre weight far_weight form "
    return Group(f"{BLEND.path}/{number}", own + SCORER_FIELDS.get(form, ""))


FIRST_CLASSIFIER = Group(  # of format 1, until `classify` replaces it
    BLEND.path,
    "sample_weights anchor_weights point_weights offsets anchors anchor_samples width point_scale "
    "label_radius longest_point label_ramp data_ramp likeness_ramp least_reach",
    upgrades={
        1: _adding(
            longest_point=5.0,
            label_ramp=(2.5, 1.5),
            data_ramp=(3.0, 1.5),
            likeness_ramp=(0.25, 0.6),
            least_reach=1e-3,
        )
    },
)

# What a fit replaces, and what new labels do.
MEMBERS = (
    VIRTUAL_SAMPLES,
    EIGENVALUES,
    PREDICTION,
    PROBABILITY,
    NOVELTY,
    IDS,
    KEPT_GRAPH,
    MODEL.path,
)
LABEL_MEMBERS = (PREDICTION, PROBABILITY, NOVELTY, BLEND.path, LABELS.path)

# What people gave the run, beside its labels. Each `classes` is a JSON list.
ONE_CLASS = Group(LABELS.path, "rows codes classes")  # in place of LABELS, until a second arrives
AUDIT = Group("model/audit", "rows codes classes origins populations")
SKIPPED = Group("model/skipped", "rows")
DRAWS = Group("model/draws", "rows seeds populations")  # what `suggest --random` has handed out

ID_HASHES = "model/id_hashes"  # from the first `append` on
# The arrays with an entry for each row, which `append` lengthens.
ROW_MEMBERS = (
    *(VIRTUAL_SAMPLES, PREDICTION, PROBABILITY, NOVELTY, IDS),
    *(REDUCED_ROWS, WIDE_ROWS, LINKS, ID_HASHES),
)
