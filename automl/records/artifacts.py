"""Predictions and models as files beside the records, each named by its checksum."""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from mmap import mmap
from pathlib import Path

import numpy as np

from automl._utils.compression import compressed, decompressed, original_name
from automl._utils.plain import map_file, pack_arrays, view_arrays
from automl.errors import InputError
from automl.models.serialization import CONTENT_NAME, content_name

FOLDER = "records.artifacts"
_PARTIAL_SUFFIX = ".partial"
#: A map holds a file descriptor, and a small file is quicker to read.
_MIN_MAPPED_BYTES = 2**20
#: Models this large are not the same by chance.
_MIN_UNIQUE_BYTES = 2**16


class Artifacts:
    """Files that workers write and records name. Equal content is stored once.

    Parameters
    ----------
    folder : Path, optional
        Where the files are written. Without it they are held in memory.
    shipped : Path, optional
        The folder of the saved models. A file that is there is not kept in `folder` as well.
    """

    def __init__(self, folder: Path | None = None, shipped: Path | None = None) -> None:
        self.folder, self.shipped = folder, shipped
        self._memory: dict[str, bytes] = {}

    def write(self, content: bytes) -> str:
        """Store the content, and return its name."""
        name = content_name(content)
        if self.folder is None:
            self._memory[name] = content
        elif not (self.folder / name).exists() or not self.is_intact(name):
            partial = self.folder / f"{uuid.uuid4().hex}{_PARTIAL_SUFFIX}"
            partial.write_bytes(content)
            partial.replace(self.folder / name)
        return name

    def write_arrays(self, arrays: Mapping[str, np.ndarray | None], compress: bool = False) -> str:
        """Store the arrays that are not None in one file, and return its name."""
        return self.write(pack_arrays(compressed(arrays) if compress else arrays))

    def read(self, name: str) -> bytes:
        """The content of a file. It is an error if that is missing or has changed."""
        return bytes(self._content(name))

    def read_arrays(self, name: str, but: str = "") -> dict[str, np.ndarray]:
        """The arrays in a file, less those whose names start with `but`.

        Those that are not compressed are read-only views of the file, which is mapped if large.
        """
        entries = view_arrays(self._content(name)).items()
        return decompressed(
            {key: a for key, a in entries if not (but and original_name(key).startswith(but))}
        )

    def exists(self, name: str) -> bool:
        """Whether the artifact is in memory or on disk. Its content is not checked."""
        return name in self._memory or self._find(name) is not None

    def is_intact(self, name: str) -> bool:
        """Whether the artifact can be read, and is undamaged."""
        try:
            self._content(name)
        except InputError:
            return False
        return True

    def keep_only(self, names: Collection[str]) -> None:
        """Delete every file of ours that is not named, or that the saved models hold too."""
        if self.folder is None:
            self._memory = {name: data for name, data in self._memory.items() if name in names}
            return
        shipped = set(os.listdir(self.shipped)) if self.shipped and self.shipped.is_dir() else ()
        for name in os.listdir(self.folder):
            is_ours = CONTENT_NAME.fullmatch(name) or name.endswith(_PARTIAL_SUFFIX)
            if is_ours and (name not in names or name in shipped):
                (self.folder / name).unlink()

    def delete_large(self, names: Collection[str]) -> None:
        """Delete those of these files that are large. This may be done while jobs run.

        Another job may just have made the same small file, such as that of a constant model.
        """
        for name in names:
            if len(self._memory.get(name, b"")) >= _MIN_UNIQUE_BYTES:
                del self._memory[name]
            elif self.folder and CONTENT_NAME.fullmatch(name):
                with suppress(OSError):  # it is among the saved models, or is open on Windows
                    if (self.folder / name).stat().st_size >= _MIN_UNIQUE_BYTES:
                        (self.folder / name).unlink()

    def _find(self, name: str) -> Path | None:
        folders = filter(None, (self.folder, self.shipped)) if CONTENT_NAME.fullmatch(name) else ()
        return next((path for folder in folders if (path := folder / name).is_file()), None)

    def _content(self, name: str) -> bytes | mmap:
        if name in self._memory:
            return self._memory[name]
        if path := self._find(name):
            is_large = path.stat().st_size >= _MIN_MAPPED_BYTES
            content = map_file(path) if is_large else path.read_bytes()
            if content_name(content) == name:
                return content
        raise InputError(
            f"{path or name} is {'damaged' if path else 'missing'}. Run the command that made it "
            "again, which keeps the intact trials and computes the others anew."
        )
