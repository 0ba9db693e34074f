"""The main job: source → reduced rows → eigenpairs → virtual samples → predictions → run."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from snugfit.embedding.extension import (
    EXTENSION_PROBES,
    Extension,
    GraphEmbedding,
    store_eigenvectors,
    unseen_probes,
)
from snugfit.embedding.lank import graph_eigenpairs, patch_count
from snugfit.embedding.model import (
    SUMMARY_SAMPLE,
    DataSummary,
    Model,
    write_virtual_samples,
)
from snugfit.embedding.pool import POOL_ROWS, Pool, add_searched_pool, create_links, pool_of_graph
from snugfit.embedding.transfer import Transfer
from snugfit.execution.engine import Engine
from snugfit.execution.rows import RowBlocks, sample
from snugfit.graph.affinity import build_graph
from snugfit.graph.export import export_graph
from snugfit.graph.neighbours.index import Membership, build_index
from snugfit.learning.rows import RowArrays
from snugfit.learning.training import classify
from snugfit.numerics.hashing import distinct_rows
from snugfit.options import ModelOptions
from snugfit.planning.classifier_stage import Classify
from snugfit.planning.plans import Plan, Workload
from snugfit.preparation.reduction import NO_WIDE_ROWS, Reduction, reduce_rows
from snugfit.solvers.exact import exact_eigenpairs
from snugfit.solvers.landmarks import KernelEmbedding, LandmarkKernel, RowSubset
from snugfit.solvers.nystrom import inner_rank, nystrom_eigenpairs
from snugfit.solvers.spgd_svt import spgd_svt
from snugfit_storage.inputs.source import Source
from snugfit_storage.labels.reading import Labels
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record
from snugfit_storage.store.rowarray import RowArray


@dataclass(frozen=True)
class PlannedFit:
    """`target` is where the run is put together."""

    engine: Engine
    plan: Plan
    work: Workload
    options: ModelOptions
    target: Store
    deadline: float

    def run(self, source: Source, reduction: Reduction, labels: Labels | None) -> schema.Attributes:
        """Write every member of the run, and return the attributes that come of the work."""
        plan, blocks, target = self.plan, self.blocks, self.target
        if not plan.model.wide_bytes:
            reduction = replace(reduction, wide=NO_WIDE_ROWS)
        with self.stage("reduce") as engine:
            read_rows = plan.execution.read_rows
            reduced = reduce_rows(engine, source, reduction, blocks, read_rows, target, target)
            data = DataSummary(**engine.once("summary", lambda: self._summarise(engine, reduced)))

        graph = kernel = None
        graph_rows: Membership | Extension = Extension(0, len(blocks), None)
        solver: schema.SolverReport = {}
        if plan.model.graph_rows:
            graph, graph_rows, solver = self._graph_part(reduced)
        else:
            with self.stage("links") as engine:
                add_searched_pool(engine, reduced, blocks, target, self.options.seed)
        if plan.model.landmarks:
            sigma = self.options.sigma
            width = 2 * (sigma / reduction.unit) ** 2 if sigma else data.spread
            kernel, report = self._kernel_part(reduced, width)
            solver |= report
            solver["sigma"] = (width / 2) ** 0.5 * float(reduction.unit)
        model = Model(reduction, data, graph, kernel, Transfer(plan.model.transfer))

        with self.stage("virtual samples") as engine:
            model.save(target)
            count = len(labels) if labels else 0
            samples = write_virtual_samples(
                engine, model, reduced, blocks, target, labels=count, graph_rows=graph_rows
            )
        if not labels:
            return {"solver": solver, "classes": [], "summary": None}
        stage = Classify(plan.model, self.work, self.options, blocks.block_rows)
        training = stage.training(plan.stages[stage.name].last_threads)
        with self.stage("classify") as engine:
            pool, arrays = Pool(**schema.POOL.load(target)), RowArrays.open(model, samples, target)
            summary = classify(engine, model, pool, labels, arrays, blocks, target, training)
        return {"solver": solver, "classes": labels.classes, "summary": summary}

    def _graph_part(
        self, reduced: RowArray
    ) -> tuple[GraphEmbedding, Membership | Extension, schema.SolverReport]:
        sizes, execution, seed = self.plan.model, self.plan.execution, self.options.seed
        with self.stage("index") as engine:
            index, members = build_index(
                engine,
                reduced,
                self.blocks,
                self.target,
                share=sizes.graph_rows / self.blocks.rows,
                region_rows=sizes.region_rows,
                cell_rows=sizes.cell_rows,
                pool_rows=min(sizes.pool_rows, POOL_ROWS),
                probes=unseen_probes(sizes.probes),
                seed=seed,
            )
        with self.stage("neighbours") as engine:
            patches = patch_count(index.nodes, sizes.components)
            graph = build_graph(
                engine,
                index,
                patches=patches,
                search_blocks=execution.exchanges.search_blocks,
                block_rows=self.blocks.block_rows,
                seed=seed,
                neighbors=sizes.neighbors,
                probes=sizes.probes,
            )
            graph_scratch = graph.operator.store, graph.edges.store
        with self.stage("eigenpairs") as engine:
            pairs = graph_eigenpairs(
                graph.on(
                    engine, execution.held_columns, execution.holds_matrix, execution.shares_slab
                ),
                count=sizes.components,
                tolerance=sizes.tolerance,
                is_relative=sizes.is_relative,
                most_passes=sizes.iterations,
                halo_bytes=execution.exchanges.halo_bytes,
                deadline=self._deadline_for("eigenpairs"),
                pass_seconds=self.plan.stages["eigenpairs"].seconds / sizes.likely_passes,
                seed=seed,
            )
            embedding = store_eigenvectors(
                engine, index, graph.operator, pairs, sizes.neighbors, unseen_probes(sizes.probes)
            )
            graph.operator.discard(*pairs.vectors.parts)
        if self.options.keep_graph:
            with self.stage("keep graph") as engine:
                export_graph(
                    engine,
                    index,
                    members,
                    graph.edges,
                    self.blocks,
                    self.target / schema.KEPT_GRAPH,
                )
        is_whole = sizes.graph_rows == self.blocks.rows
        with self.stage("links") as engine:
            links = create_links(self.blocks, self.target / schema.LINKS)
            own = links if is_whole else None  # the others get theirs with their virtual samples
            pool = pool_of_graph(engine, index, graph.edges, members, self.blocks, own)
            schema.POOL.save(self.target, vars(pool))
        self.engine.discard(*graph_scratch)
        extension = Extension(EXTENSION_PROBES, execution.exchanges.wave_blocks, links)
        report: schema.SolverReport = {
            "nodes": index.nodes,
            "passes": pairs.passes,
            "last_gap": float(1 - pairs.values[-1]),
            "residuals": pairs.residuals.tolist(),
        }
        return embedding, members if is_whole else extension, report

    def _kernel_part(
        self, reduced: RowArray, width: float
    ) -> tuple[KernelEmbedding, schema.SolverReport]:
        sizes, seed = self.plan.model, self.options.seed
        rows = RowSubset(reduced, self.blocks, sizes.kernel_rows / self.blocks.rows, seed)

        def choose_landmarks(engine: Engine) -> Record:
            drawn = sample(
                engine, "landmarks", self.blocks, {"z": reduced}, 2 * sizes.landmarks + 20, seed
            )
            landmarks = distinct_rows(drawn["z"])[: sizes.landmarks]
            return vars(LandmarkKernel.of(landmarks, width, inner_rank(len(landmarks), sizes.rank)))

        def solve(engine: Engine) -> Record:
            if sizes.method == "exact":
                return vars(exact_eigenpairs(engine, reduced, width, sizes.rank))
            kernel = LandmarkKernel(**engine.once("landmarks", lambda: choose_landmarks(engine)))
            if sizes.method != "sock":
                return vars(nystrom_eigenpairs(engine, rows, kernel, sizes.rank))
            found, steps, change = spgd_svt(
                engine,
                rows,
                kernel,
                rank=sizes.rank,
                deadline=self._deadline_for("kernel"),
                seed=seed,
                most_steps=sizes.iterations,
                tolerance=sizes.tolerance,
            )
            return vars(found) | {"steps": steps, "change": change}

        with self.stage("kernel") as engine:
            solved = engine.once("solved", lambda: solve(engine.within("work")))
            engine.discard(engine.scratch / "work")
        report: schema.SolverReport = {}
        if sizes.method == "sock":
            report = {"steps": int(solved.pop("steps")), "change": float(solved.pop("change"))}
        return KernelEmbedding(**solved), report

    def _summarise(self, engine: Engine, reduced: RowArray) -> Record:
        drawn = sample(
            engine, "summary", self.blocks, {"z": reduced}, SUMMARY_SAMPLE, self.options.seed + 2
        )
        return vars(DataSummary.of(distinct_rows(drawn["z"])))

    @property
    def blocks(self) -> RowBlocks:
        return RowBlocks(self.plan.data["rows"], self.plan.execution.block_rows)

    def stage(self, name: str) -> AbstractContextManager[Engine]:
        planned = self.plan.stages[name]
        return self.engine.stage(name, planned.threads, planned.task_memory)

    def _deadline_for(self, stage: str) -> float:
        """When a solver must stop, to leave time for the stages after it."""
        names = list(self.plan.stages)
        later = names[names.index(stage) + 1 :]
        return self.deadline - 1.2 * sum(self.plan.stages[name].seconds for name in later)
