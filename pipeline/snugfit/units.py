"""Sizes and durations, as people write them."""

import math
import re
from typing import Any

from snugfit_storage.errors import BudgetError, SnugfitError

SIZES = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024), ("i", 1024))
}
DURATIONS = {
    name: seconds
    for names, seconds in (
        (("", "s", "sec", "secs", "second", "seconds"), 1),
        (("m", "min", "mins", "minute", "minutes"), 60),
        (("h", "hr", "hour", "hours"), 3600),
        (("d", "day", "days"), 86400),
    )
    for name in names
}


def parse_size(value: Any, option: str) -> int:
    size = int(_quantity(value, SIZES, option, "500MB or 2GiB"))
    if size < 10**4:
        raise SnugfitError(f"{option} {value} means {size} bytes. Add a unit, as in 500MB.")
    return size


def parse_duration(value: Any, option: str) -> float:
    seconds = value.total_seconds() if hasattr(value, "total_seconds") else value
    return _quantity(seconds, DURATIONS, option, "40s, 10min or 2h")


def _quantity(value: Any, units: dict[str, int], option: str, example: str) -> float:
    parts = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e\+?\d\d?)? *([a-z]*)", str(value).strip().lower())
    if not parts or parts[3] not in units or not float(parts[1]):
        raise SnugfitError(f"Cannot read {option} {value}. Write it like {example}.")
    return float(parts[1] + (parts[2] or "")) * units[parts[3]]


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{math.ceil(size / 1e6)} MB"


def memory_refusal(work: str, enough: int, hint: str = "") -> BudgetError:
    # Rounded up, since the reserved memory differs a little from one start to the next.
    megabytes = 5 * math.ceil(enough / 5e6 + 0.4)
    return BudgetError(
        f"The memory budget is too small for {work}. The smallest that works is "
        f"--memory {megabytes}MB.{hint}"
    )


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
