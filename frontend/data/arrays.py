"""From host data in any everyday form to arrays."""

from typing import Any

import numpy as np

from ...kernels.dtypes import Array
from ...runtime.convert import to_array
from ...runtime.errors import DTypeError
from ...runtime.tensor import Value


def as_arrays(data: Any, who: str) -> Any:
    """Each data frame, and each nested list of plain numbers, as one array. Tensors and None stay as they are."""
    if isinstance(data, dict):
        return {key: as_arrays(value, who) for key, value in data.items()}
    if isinstance(data, list | tuple) and not _holds_plain_values(data):
        items = [as_arrays(item, who) for item in data]
        return type(data)(*items) if hasattr(data, "_fields") else type(data)(items)
    is_data = isinstance(data, list | tuple | range) or (hasattr(data, "__array__") and not isinstance(data, Value))
    return _as_array(data, who) if is_data else data


def _holds_plain_values(items: Any) -> bool:
    while isinstance(items, list | tuple) and items:
        items = items[0]
    return isinstance(items, int | float | str | np.generic | list)  # a list here is an empty one


def _as_array(data: Any, who: str) -> Array:
    try:
        array = to_array(data, None, who)
    except DTypeError as error:
        raise DTypeError(f"{error} Encode text and categories as numbers, and fill in missing values.") from None
    return array[:, None] if hasattr(data, "to_frame") else array  # as in Keras, a pandas Series is a column
