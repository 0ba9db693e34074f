"""The notebook's end of a session: it passes answers in, and cards and progress out."""

from collections import deque
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from snugfit.labelling.session import Session
from snugfit_storage.errors import SnugfitError

HERE = Path(__file__).parent
REPLIES_KEPT = 100


class LabellingWidget(anywidget.AnyWidget):
    # As text, or anywidget would watch the files for edits.
    _esm = (HERE / "widget.js").read_text(encoding="utf-8")
    _css = (HERE / "widget.css").read_text(encoding="utf-8")

    cards: Any = traitlets.List().tag(sync=True)  # apart, so that images are sent once
    progress: Any = traitlets.Dict().tag(sync=True)
    seen = traitlets.Bool(False).tag(sync=True)  # only the first view takes the keyboard

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._replies: deque[tuple[str, str]] = deque(maxlen=REPLIES_KEPT)
        self._publish()
        session.on_change = self._publish
        self.on_msg(lambda _widget, message, _buffers: self.receive(message))

    def receive(self, message: dict[str, Any]) -> None:
        session, refusal = self.session, ""
        with session.lock:
            try:
                match message["action"]:
                    case "label":
                        session.label(message["row"], message["name"])
                    case "skip":
                        session.skip(message["row"])
                    case "undo":
                        session.undo(message["row"])
                    case "retry":
                        session.learn()
            except (SnugfitError, OSError) as error:
                refusal = f"Not saved. {error}"
            self._replies.append((message.get("id", ""), refusal))
            self._publish()

    def _publish(self) -> None:
        with self.session.lock, self.hold_sync():
            self.cards = self.session.cards
            self.progress = self.session.progress() | {"replies": list(self._replies)}

    def __repr__(self) -> str:
        return "snugfit's labelling widget. Run this cell in a live notebook to use it."
