"""Size limits on specs and saved files. They make a mistake fail at once, before it takes minutes or all memory."""

import math
import zipfile

from numpy.lib import format as npy

from .errors import InputError
from .specs import Specs

MAX_DEPTH = 32
"""Levels of nesting in a space."""
MAX_NAMES = 1024
"""The number of states, and also that of actions."""
MAX_STATE_SIZE = 2**24
"""Elements in all states together."""
MAX_ACTION_VALUES = 1_000_000
"""Summed over all actions: the number of values of each discrete element, and 1 for each float element."""
MAX_JSON_BYTES = 64 * 2**20


def require_small_specs(states: Specs, actions: Specs) -> None:
    values = sum(spec.size * max(spec.choices, 1) for spec in actions.values())
    for count, what, limit in (
        (len(states), "named states", MAX_NAMES),
        (len(actions), "named actions", MAX_NAMES),
        (sum(spec.size for spec in states.values()), "elements in the observation", MAX_STATE_SIZE),
        (values, "action values", MAX_ACTION_VALUES),
    ):
        if count > limit:
            raise InputError(f"There are {count:,} {what}, and the limit is {limit:,}.")


def unpacked_bytes(archive: zipfile.ZipFile) -> int:
    """The unpacked size of an `.npz` file. Refuses a header that claims more data than there is, as NumPy does not."""
    for entry in archive.infolist():
        with archive.open(entry) as file:
            read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
        if math.prod(shape) * dtype.itemsize > entry.file_size:
            raise ValueError(f"{entry.filename} is too short for its shape {shape}")
    return sum(entry.file_size for entry in archive.infolist())
