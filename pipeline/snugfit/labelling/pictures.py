"""Whatever has a picture, as a data URL that a page can show without a network or a script."""

import base64
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from snugfit_storage.errors import SnugfitError
from snugfit_storage.inputs.opening.objects import is_a

LONGEST_SIDE = 800
PIXELATED_UP_TO = 96  # smaller images are enlarged without blur
SVG = "image/svg+xml"
REPRS = {"image/png": "_repr_png_", "image/jpeg": "_repr_jpeg_", SVG: "_repr_svg_"}
CHANNELS = (1, 3, 4)


def picture(value: Any) -> dict[str, Any] | None:
    """The `image` of a card's part and whether it is `pixelated`. None if the value has none."""
    if isinstance(value, Image.Image):
        return _encoded(value)
    if isinstance(value, bytes | Path):
        try:
            with Image.open(io.BytesIO(value) if isinstance(value, bytes) else value) as image:
                return _encoded(image)
        except Image.UnidentifiedImageError:
            return None
    if is_a(value, "matplotlib.axes", "Axes"):
        value = value.figure
    if is_a(value, "matplotlib.figure", "Figure"):
        value.savefig(drawn := io.BytesIO(), format="png", bbox_inches="tight")
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(value)  # or the notebook would show it again below the cell
        return picture(drawn.getvalue())
    if hasattr(value, "__array__") and not hasattr(value, "columns") and np.ndim(value) > 1:
        return _encoded(_array_image(np.asarray(value)))
    return _from_repr(value)


def _from_repr(value: Any) -> dict[str, Any] | None:
    def called(method: str) -> Any:
        found = getattr(value, method, lambda: None)()
        return found[0] if isinstance(found, tuple) else found  # the second half is metadata

    bundle = called("_repr_mimebundle_") or {}
    for kind, method in REPRS.items():
        if not (content := bundle.get(kind) or called(method)):
            continue
        if kind == SVG:  # in an <img>, its scripts do not run and it can fetch nothing
            return {"image": _data_url(SVG, content.encode()), "pixelated": False}
        return picture(base64.b64decode(content) if isinstance(content, str) else content)
    return None


def _array_image(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] not in CHANNELS and array.shape[0] in CHANNELS:
        array = np.moveaxis(array, 0, 2)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    is_image = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in CHANNELS)
    if not (is_image and array.size and array.dtype.kind in "biuf"):
        raise SnugfitError(
            f"show gave an array of {array.dtype} with shape {array.shape}. An image has numbers "
            "in the shape (height, width), or with 3 or 4 channels."
        )
    values = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    low, high = min(0, values.min()), float(values.max())
    if array.ndim == 2:  # a grey image is stretched, as imshow does
        low = values.min() if values.min() < high else low
    elif low == 0 and high <= 255:  # colours in their usual ranges are kept
        high = 1 if high <= 1 and array.dtype != np.uint8 else 255
    return Image.fromarray(np.rint(255 * (values - low) / (high - low or 1)).astype(np.uint8))


def _encoded(image: Image.Image) -> dict[str, Any]:
    if image.mode.startswith(("I", "F")):  # more than 8 bits, which converting would clip
        image = _array_image(np.asarray(image))
    image = ImageOps.exif_transpose(image)  # a copy, so the caller's keeps its size
    image = image.convert("RGBA")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    is_small, content = max(image.size) <= PIXELATED_UP_TO, io.BytesIO()
    if is_small or np.asarray(image)[:, :, 3].min() < 255:
        image.save(content, kind := "png", compress_level=1)
    else:
        image.convert("RGB").save(content, kind := "jpeg", quality=90)
    return {"image": _data_url(f"image/{kind}", content.getvalue()), "pixelated": is_small}


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
