"""A tensor on disk, for training data that need not fit in memory."""

import math
import os
from typing import IO

import torch
from torch import Tensor


class TensorFile:
    """Rows of one shape in a binary file. Indexing reads them as a tensor on `device`.

    Unlike a memory map, it adds nothing to the resident set, and a full disk raises OSError.

    Args:
        file: A binary file that is open for reading and writing. It may already have rows.
        row_shape: The shape of each row.
        dtype: The type of the elements.
        device: Where indexing puts its result.
    """

    def __init__(
        self, file: IO[bytes], row_shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> None:
        self._file, self._row_shape, self._dtype, self.device = file, row_shape, dtype, device
        self._row_size = math.prod(row_shape) * dtype.itemsize

    def __len__(self) -> int:
        return self._file.seek(0, os.SEEK_END) // self._row_size

    @property
    def shape(self) -> tuple[int, ...]:
        """The row count, followed by the shape of a row."""
        return len(self), *self._row_shape

    def __getitem__(self, indices: Tensor | slice) -> Tensor:
        rows = range(len(self))[indices] if isinstance(indices, slice) else indices.tolist()
        content = bytearray()
        for row in rows:
            self._file.seek(row * self._row_size)
            content += self._file.read(self._row_size)
        values = torch.frombuffer(content, dtype=self._dtype)
        return values.view(len(rows), *self._row_shape).to(self.device)

    def append(self, rows: Tensor) -> None:
        """Write `rows`, of shape (count, *row_shape), at the end of the file."""
        self._file.seek(0, os.SEEK_END)
        self._file.write(rows.to("cpu", self._dtype).numpy().tobytes())
        self._file.flush()

    def truncate(self, row_count: int) -> None:
        """Keep only the first `row_count` rows."""
        self._file.truncate(row_count * self._row_size)
