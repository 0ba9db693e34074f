"""The trained classifier: a blend of experts whose weights vary by row."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from snugfit.learning.blend import FLOOR, evidence
from snugfit.learning.calibration import softmax
from snugfit.learning.experts.diffusion import Diffused
from snugfit.learning.experts.kernel import KernelMachine
from snugfit.learning.experts.logistic import Logistic
from snugfit.learning.experts.protocol import Linear, Scorer
from snugfit.learning.experts.trees import Trees
from snugfit.learning.novelty import Novelty
from snugfit.learning.rows import Batch
from snugfit_storage.run import schema
from snugfit_storage.store import Store
from snugfit_storage.store.records import Record

FORMS: dict[str, Any] = {
    "linear": Linear,
    "logistic": Logistic,
    "kernel": KernelMachine,
    "diffused": Diffused,
    "trees": Trees,
}


def scorer_record(scorer: Any) -> Record:
    form = next(name for name, kind in FORMS.items() if isinstance(scorer, kind))
    return {"form": form} | {field.name: getattr(scorer, field.name) for field in fields(scorer)}


def scorer_of(record: Record) -> Scorer:
    kind = FORMS[str(record["form"])]
    return kind(**{field.name: record[field.name] for field in fields(kind)})


@dataclass(frozen=True)
class Member:
    name: str
    scorer: Scorer
    scale: float  # of its logits
    centre: np.ndarray  # of its evidence
    weight: float  # in a row that the labels reach
    far_weight: float  # in one that they do not

    def weight_at(self, unreached: Any) -> Any:
        return self.weight + (self.far_weight - self.weight) * unreached


@dataclass(frozen=True)
class Classifier:
    members: list[Member]
    novelty: Novelty
    offsets: np.ndarray
    noise: np.ndarray  # each class's chance where the blend is simply wrong
    floor: float = FLOOR
    ordinary: float = 0.1  # below this, novelty fades out, or it would swamp a rare class's chances
    least_trust: float = 1e-3  # keeps the order of the classes in a wholly novel row

    @property
    def classes(self) -> int:
        return len(self.offsets)

    def logits(self, rows: Batch, unreached: np.ndarray | None = None) -> np.ndarray:
        unreached = self.novelty(rows.links)[0] if unreached is None else unreached
        logits = np.tile(self.offsets.astype(np.float32), (len(rows), 1))
        for member in self.members:
            weights = member.weight_at(unreached)
            if member.weight or weights.max() > 0.05 * member.far_weight:
                found = evidence(member.scorer.logits(rows), member.scale, self.floor)
                found -= member.centre
                # One that speaks only far from the labels fades in, so that batches do not matter.
                weights = (
                    weights if member.weight else np.maximum(weights - 0.05 * member.far_weight, 0)
                )
                found *= weights.astype(np.float32)[:, None]
                logits += found
        return logits

    def __call__(self, rows: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and the novelty."""
        unreached, novelty = self.novelty(rows.links)
        return self.probabilities(self.logits(rows, unreached), novelty), novelty

    def probabilities(self, logits: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        doubt = novelty * np.minimum(novelty / self.ordinary, 1) ** 2
        trust = np.maximum(1 - doubt, self.least_trust).astype(np.float32)
        chances = softmax(logits)
        chances *= np.float32(1 - self.noise.sum())
        chances += self.noise
        chances *= trust[:, None]
        chances += ((1 - trust) / self.classes)[:, None]
        return chances

    def opinions(self, row: Batch) -> dict[str, tuple[float, np.ndarray]]:
        """For a single row: each member's share of the weight, and its own probabilities."""
        unreached = float(self.novelty(row.links)[0][0])
        weights = [member.weight_at(unreached) for member in self.members]
        return {
            member.name: (
                weight / sum(weights),
                softmax(member.scale * member.scorer.logits(row))[0],
            )
            for member, weight in zip(self.members, weights, strict=True)
        }

    def save(self, run: Store) -> None:
        own = {name: v for name, v in vars(self).items() if name not in ("members", "novelty")}
        schema.BLEND.save(run, own | vars(self.novelty) | {"members": len(self.members)})
        for number, member in enumerate(self.members):
            record = {name: value for name, value in vars(member).items() if name != "scorer"}
            record |= scorer_record(member.scorer)
            schema.member(number, record["form"]).save(run, record)

    @classmethod
    def load(cls, run: Store) -> Classifier:
        own = schema.BLEND.load(run)
        records = [schema.member(number).load(run) for number in range(own.pop("members"))]
        members = [
            Member(r["name"], scorer_of(r), r["scale"], r["centre"], r["weight"], r["far_weight"])
            for r in records
        ]
        novelty = Novelty(**{field.name: own.pop(field.name) for field in fields(Novelty)})
        return cls(members, novelty, **own)
