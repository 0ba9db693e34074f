"""A sitting of labelling: the cards that wait, the answers, and the learning behind them."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from snugfit.audit import NO_ROWS, SKIP, estimates
from snugfit.holdings import Holdings
from snugfit.labelling.cards import Card, make_cards, viewer
from snugfit.labelling.catching_up import BUSY_SECONDS, learn, turn
from snugfit.labelling.journal import Answer, Journal, Ledger
from snugfit.options import JobOptions
from snugfit.options.commands import LabellingOptions
from snugfit.options.declaring import part
from snugfit.stored_run import StoredRun
from snugfit_storage.errors import SnugfitError
from snugfit_storage.labels.classes import class_name
from snugfit_storage.labels.reading import read_labels
from snugfit_storage.run.versions import one_version

BATCHES_IN_HAND = 3  # all but the first are spare, to go on with while the model learns
RECENT_GUESSES = 20


class Standing(NamedTuple):
    """The run as it was last read."""

    revision: str
    rows: int
    held: Holdings
    accuracy: dict[str, Any] | None


class Session:
    """Answers return at once. One thread learns from each batch, and brings the next."""

    def __init__(
        self, run: StoredRun, suggest: Callable[..., np.ndarray], options: LabellingOptions
    ) -> None:
        run.require_model("labelling")
        if options.audit and not run.classes:
            raise SnugfitError("An audit checks predictions. Label rows of two classes first.")
        self.run, self.options, self._suggest = run, options, suggest
        self.on_change: Callable[[], None] = lambda: None
        self.cards: list[Card] = []
        self.lock = threading.RLock()
        self._ledger: Ledger = "audit" if options.audit else "labels"
        self._budgets = part(JobOptions, options)
        self._view = viewer(run, options.show, options.data)
        self._journal = Journal(run.store, run.attributes["model_id"])
        self._guesses: dict[int, str | None] = {}  # of each row that has been offered
        self._given: dict[int, Answer] = {}  # in the order given
        self._unlearnt: dict[tuple[Ledger, int], Answer] = {}
        self._declared: list[str] = []
        self._since_learning, self._problem = 0, ""
        self._learner: threading.Thread | None = None
        self._learn()
        self._declared = self._admitted(options.classes)
        self._journal.begin(options.memory)

    @property
    def waiting(self) -> list[Card]:
        with self.lock:
            return [card for card in self.cards if card["row"] not in self._given]

    def label(self, row: int, name: Any) -> None:
        with self.lock:
            self._give(Answer(self._ledger, row, self._admitted([name])[0]))

    def skip(self, row: int) -> None:
        self._give(Answer("skipped", row, SKIP))

    def undo(self, row: int) -> None:
        with self.lock:
            if row in self._given:
                self._save(self._given[row]._replace(name=None))
                del self._given[row]
                self._since_learning = max(0, self._since_learning - 1)

    def learn(self) -> None:
        """Start to learn in the background, unless that is under way."""
        with self.lock:
            if self._learner is None:
                self._since_learning = 0
                self._learner = threading.Thread(target=self._keep_up, name="snugfit-learner")
                self._learner.start()

    def wait(self, timeout: float) -> bool:
        """Whether the learning ended within that many seconds."""
        if learner := self._learner:
            learner.join(timeout)
        return not (learner and learner.is_alive())

    def progress(self) -> dict[str, Any]:
        with self.lock:
            counts, skipped = self._counts(), self._standing.held.skipped
            skips = [answer for answer in self._unlearnt.values() if answer.ledger == "skipped"]
            kept = [
                answer.name == self._guesses[row]
                for row, answer in self._given.items()
                if answer.ledger == "labels" and self._guesses[row] is not None
            ][-RECENT_GUESSES:]
            return {
                "waiting": [card["row"] for card in self.waiting],
                "audit": self.options.audit,
                "rows": self._standing.rows,
                "total": sum(counts.values()),
                "counts": list(counts.items()),
                "skipped": len(skipped) + sum(bool(s.name) - (s.row in skipped) for s in skips),
                "accuracy": self._standing.accuracy,
                "agreement": (sum(kept), len(kept)),
                "batch": min(1, self._since_learning / self.options.batch),
                "learning": self._learner is not None,
                "finished": not self.cards,
                "temporary": self.run.is_temporary,
                "problem": self._problem,
            }

    def _counts(self) -> dict[str, int]:
        """Of every class on offer. One that was added by a slip goes with its last label."""
        own, other = self._standing.held.labels, self._standing.held.audit.labels
        if self.options.audit:
            own, other = other, own
        names = list(map(str, own.classes))
        counts = Counter(dict(zip(names, np.bincount(own.codes).tolist(), strict=True)))
        for ledger, row, name in self._unlearnt.values():
            if ledger == self._ledger:
                at = np.searchsorted(own.rows, row)
                if at < len(own) and own.rows[at] == row:
                    counts[names[own.codes[at]]] -= 1
                counts.update([] if name is None else [name])
        return dict.fromkeys([*self._declared, *map(str, other.classes)], 0) | dict(+counts)

    def _admitted(self, typed: Sequence[Any]) -> list[str]:
        """The names as the run will spell them. Any that it would not take is refused now."""
        names, held, offered = list(map(class_name, typed)), self._standing.held, self._counts()
        if set(names) <= offered.keys():
            return names
        every = dict(enumerate(dict.fromkeys([*offered, *names])))
        known = [*held.labels.classes, *held.audit.labels.classes]
        taken = read_labels(every, rows=len(every), unlabeled=held.unlabeled, known_classes=known)
        for name, value in zip(names, typed, strict=True):
            if name == SKIP or name not in map(str, taken.classes):
                raise SnugfitError(f"'{value}' stands for no label. Give the class another name.")
        return names

    def _give(self, answer: Answer) -> None:
        with self.lock:
            if answer.row not in self._guesses:
                raise SnugfitError(f"Row {answer.row} has not been offered. Use classify for it.")
            is_stale = self._journal.revision() != self._standing.revision
            self.undo(answer.row)  # another view of this session may have answered it
            self._save(answer)
            self._given[answer.row] = answer
            self._since_learning += 1
            if is_stale or self._problem or self._is_due():
                self.learn()

    def _save(self, answer: Answer) -> None:
        self._journal.save(answer)
        self._unlearnt[answer.ledger, answer.row] = answer

    def _is_due(self) -> bool:
        has_run_out = bool(self.cards) and not self.waiting
        return has_run_out or self._since_learning >= self.options.batch

    def _keep_up(self) -> None:
        is_due = True
        while is_due:
            problem = ""
            try:
                self._learn()
            except Exception as error:  # it may be any error of the user's `show`
                cause = error if isinstance(error, SnugfitError) else repr(error)
                problem = f"Your answers are saved, but there are no new cards. {cause}"
            with self.lock:
                self._problem = problem
                if is_due := not problem and self._is_due():
                    self._since_learning = 0
                else:
                    self._learner = None
                self.on_change()

    def _learn(self) -> None:
        run, options = self.run, self.options
        with turn(run.store):
            with self.lock:
                learnt = dict(self._unlearnt)
            learn(run, self._journal, self._budgets, BUSY_SECONDS)
            rows = self._next_rows()
            with one_version(run.store):
                held = Holdings.of(run)
                standing = Standing(self._journal.revision(), len(run), held, self._accuracy())
                cards = make_cards(run, rows, self._view, not options.audit) if len(rows) else []
        with self.lock:
            self._standing, self.cards = standing, cards
            self._unlearnt = {k: a for k, a in self._unlearnt.items() if learnt.get(k) is not a}
            for card in self.waiting:
                self._guesses[card["row"]] = card["guesses"][0][0] if card["guesses"] else None

    def _next_rows(self) -> np.ndarray:
        held, options = Holdings.of(self.run), self.options
        settled = np.concatenate([held.labels.rows, held.skipped, held.audit.entries.rows])
        if len(np.unique(settled)) == len(self.run):
            return NO_ROWS
        how = {"random": options.audit, "hunt": options.hunt, "seed": options.seed}
        return self._suggest(BATCHES_IN_HAND * options.batch, **how, **vars(self._budgets))

    def _accuracy(self) -> dict[str, Any] | None:
        if (audited := estimates(self.run)) and audited["accuracy"]:
            is_whole = audited["rows"] == len(self.run)
            return audited["accuracy"] | {"source": "by audit" if is_whole else "before appending"}
        estimate = (self.run.attributes.get("summary") or {}).get("accuracy")
        return estimate | {"source": "estimated"} if estimate and not self.options.audit else None
