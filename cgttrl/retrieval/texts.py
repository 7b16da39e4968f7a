"""Many strings in two arrays, so that opening a pool decodes none of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Texts:
    utf8: np.ndarray  # uint8, the strings end to end
    starts: np.ndarray  # int64, one more than there are strings

    @classmethod
    def pack(cls, strings: Iterable[str]) -> "Texts":
        utf8, starts = bytearray(), [0]
        for string in strings:
            utf8 += string.encode()
            starts.append(len(utf8))
        return cls(np.frombuffer(utf8, np.uint8), np.array(starts, np.int64))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, position: int) -> str:
        return self.utf8[self.starts[position] : self.starts[position + 1]].tobytes().decode()
