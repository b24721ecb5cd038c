"""The stored form of a vector: little-endian 16-bit floats, in base64, as a JSON string.

That halves the size, and moves the similarity of two unit vectors by less than 0.001.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def pack(vector: Any) -> str:
    return to_payload(np.asarray(vector, dtype="<f2").tobytes())


def unpack(packed: Sequence[str]) -> NDArray[Any]:
    """A float32 row for each of one or more vectors of one length."""
    return np.frombuffer(b"".join(map(from_payload, packed)), "<f2").reshape(len(packed), -1).astype(np.float32)


def to_payload(data: bytes) -> str:
    return f'"{b64encode(data).decode()}"'


def from_payload(stored: str) -> bytes:
    return b64decode(stored[1:-1])
