"""An option is a dataclass field. The Python keywords and the command line both follow from it."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import MISSING, field, fields
from typing import Any

from snugfit_storage.errors import SnugfitError

Check = Callable[[Any, str], Any]  # from a value and its option's flag, to the value that is used


def option(default: Any, metavar: str, help: str, check: Check | None = None, **more: Any) -> Any:
    """`many` marks a list that is written with commas, and `repeats` one made by repeating.

    With `appends` only the command line makes a list, by repeating.
    """
    metadata = {"metavar": metavar, "help": help, "check": check, **more}
    return field(default=default, metadata=metadata)


def argument(help: str, check: Check | None = None) -> Any:
    """A required value, given by position."""
    return option(MISSING, "", help, check, positional=True)


def choice(help: str, *names: str) -> Any:
    def check(value: Any, flag: str) -> str:
        if value not in names:
            raise SnugfitError(f"{flag} is one of {', '.join(names)}, not {value!r}.")
        return value

    return option(names[0], "NAME", f"{help}: {', '.join(names)}", check, choices=names)


def whole(low: int, high: int, *words: str) -> Check:
    def check(value: Any, flag: str) -> int | str:
        if value in words:
            return value
        if not str(value).isdecimal() or not low <= int(value) <= high:
            also = f"{', '.join(words)} or " if words else ""
            raise SnugfitError(
                f"{flag} takes {also}a whole number from {low} to {high:,}, not {value!r}."
            )
        return int(value)

    return check


def positive(value: Any, flag: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise SnugfitError(f"{flag} takes a number above 0, not {value!r}.")
    return float(value)


def proper_share(value: Any, flag: str) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise SnugfitError(f"{flag} takes a number between 0 and 1, such as 0.95, not {value!r}.")
    return float(value)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_list(value: Any) -> Sequence[Any]:
    if value is None:
        return ()
    return [value] if isinstance(value, str | numbers.Number) else list(value)


def checked(options: Any) -> Any:
    """Put each value in the form that is used. None stands for the default."""
    for declared in fields(options):
        value, facts = getattr(options, declared.name), declared.metadata
        if value is None and declared.default is not MISSING:
            value = declared.default
        elif facts.get("many") or facts.get("repeats"):
            # The same from Python and the command line, so that either resumes the other's work.
            value = value if value is declared.default else as_list(value)
        elif check := facts.get("check"):
            value = check(value, flag(declared.name))
        setattr(options, declared.name, value)
    return options


def part[Options](kind: type[Options], options: Any) -> Options:
    """One group of a command's options, without the data that the others hold."""
    return kind(**{name: getattr(options, name) for name in vars(kind())})
