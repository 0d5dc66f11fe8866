"""A study's folder: a manifest, and Parquet chunks that exist either whole or not at all.

    manifest.json
    chunks/<cell id>/<estimator id>/<first>-<stop>.parquet

docs/studies.md specifies the format. Folders must open in every later release.
"""

import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from heckjax.errors import DataError, StudyWarning
from heckjax.study.columns import well_formed
from heckjax.study.config import digest

FORMAT = 1
Manifest = dict[str, Any]


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once all of it is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with _replacing(path) as file:
        file.write(content)


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).resolve()

    def manifest(self) -> Manifest | None:
        """None for a folder that a study may start in."""
        path = self.folder / "manifest.json"
        if not path.exists():
            if self.folder.is_file() or any(self.folder.glob("[!.]*")):
                raise DataError(
                    f"{self.folder} is not empty, and is not a study. Choose another folder."
                )
            return None
        try:
            manifest = json.loads(path.read_bytes())
            version = manifest["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"{path} is damaged, or is not a heckjax manifest.") from error
        if version != FORMAT:
            raise DataError(f"{self.folder} has format {version}; open it with a newer heckjax.")
        return manifest

    def save_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.folder / "manifest.json", json.dumps(manifest, indent=1).encode())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One run at a time. The operating system frees the lock when its holder dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            warnings.warn(
                f"Waiting for another run in {self.folder} to end.", StudyWarning, stacklevel=2
            )
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _place(self, cell: str, estimator: str) -> Path:
        return self.folder / "chunks" / cell / digest(estimator)

    def ranges(self, cell: str, estimator: str) -> list[tuple[range, Path]]:
        """The replications that each chunk's name claims, in order."""
        paths = self._place(cell, estimator).glob("*.parquet")
        named = [(re.fullmatch(r"(\d+)-(\d+)", path.stem), path) for path in paths]
        found = [(range(int(match[1]), int(match[2])), path) for match, path in named if match]
        return sorted(found, key=lambda item: (item[0].start, item[0].stop))

    def chunks(self, cell: str, estimator: str, discard: bool = False) -> Iterator[pa.Table]:
        """The intact chunks, in order, with no replication twice.

        A damaged one is skipped with a warning, and set aside if `discard`.
        """
        reached = 0
        for claimed, path in self.ranges(cell, estimator):
            try:
                with pq.ParquetFile(
                    path, page_checksum_verification=True, pre_buffer=False
                ) as file:
                    table = file.read(use_threads=False)
                intact = well_formed(table) and np.array_equal(
                    table["replication"], np.arange(claimed.start, claimed.stop)
                )
            except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
                if getattr(error, "errno", None):  # the system failed, not the file
                    raise
                intact = False
            if intact and claimed.stop > reached:
                yield table.slice(max(reached - claimed.start, 0))
                reached = claimed.stop
            elif not intact:
                action = (
                    "It will be computed again."
                    if discard
                    else "Run the study again to replace it."
                )
                warnings.warn(f"The chunk {path} is damaged. {action}", StudyWarning, stacklevel=2)
                if discard:
                    path.replace(path.with_suffix(".damaged"))

    def missing(self, cell: str, estimator: str, total: int) -> list[range]:
        gaps, reached = [], 0
        for table in self.chunks(cell, estimator, discard=True):
            first = table["replication"][0].as_py()
            gaps.append(range(reached, min(first, total)))
            reached = first + len(table)
        return [gap for gap in (*gaps, range(reached, total)) if gap]

    def save_chunk(self, cell: str, estimator: str, table: pa.Table) -> None:
        first, place = table["replication"][0].as_py(), self._place(cell, estimator)
        place.mkdir(parents=True, exist_ok=True)
        with _replacing(place / f"{first:09}-{first + len(table):09}.parquet") as file:
            pq.write_table(
                table,
                file,
                use_dictionary=["status"],
                write_page_checksum=True,
                write_statistics=False,  # chunks are read whole
            )
