"""The errors that a user can mend."""

import importlib
from types import ModuleType


class SnugfitError(ValueError):
    """Bad input or an impossible request. The message names the cause and the remedy."""


class BudgetError(SnugfitError):
    """A budget that cannot be kept."""


class DamagedError(SnugfitError):
    """A stored object is missing or fails its checksum."""


class DiskFullError(SnugfitError):
    """No space is left. The work so far is kept."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SnugfitError(
            f"{purpose} needs the package {module.partition('.')[0]}. Install snugfit with its "
            f"'{extra}' extra: pip install \".[{extra}]\" in the checkout."
        ) from error
