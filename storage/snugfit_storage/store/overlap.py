"""Keeping outputs away from inputs."""

import os
from pathlib import Path

from snugfit_storage.errors import SnugfitError
from snugfit_storage.store import is_url, open_store, without_credentials

Location = str | os.PathLike[str]


def _plain(url: str) -> str:
    """One spelling for the names that fsspec gives to one place."""
    from fsspec.registry import known_implementations

    scheme, _, path = url.partition("://")
    return f"{known_implementations.get(scheme, {}).get('class', scheme)}://{path.lstrip('/')}"


def _is_within(inner: Location, outer: Location) -> bool:
    if is_url(inner) != is_url(outer):
        return False
    if is_url(inner):
        below, above = (without_credentials(str(url)).rstrip("/") for url in (inner, outer))
        return f"{_plain(below)}/".startswith(f"{_plain(above)}/")
    # By identity, since links and file systems that ignore case give one place many names.
    path, folder = Path(open_store(inner).location), Path(open_store(outer).location)
    real, holder = path.resolve(), path.parent.resolve()
    places = (real, *real.parents, holder, *holder.parents)
    return folder.exists() and any(place.exists() and place.samefile(folder) for place in places)


def refuse_overlap(input_location: Location | None, output_location: Location) -> None:
    """Refuse an output that is the input, holds it or lies inside it."""
    if input_location is None:
        return
    holds = _is_within(input_location, output_location)
    inside = _is_within(output_location, input_location)
    if holds or inside:
        relation = "is" if holds and inside else "holds" if holds else "is inside"
        output, source = map(without_credentials, map(str, (output_location, input_location)))
        raise SnugfitError(f"The output {output} {relation} the input {source}. Choose another.")
