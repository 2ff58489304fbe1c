"""Checking the zip archives that hold checkpoints and arrays."""

import zipfile
from pathlib import Path


def check_archive(path: Path) -> None:
    """Raise `ValueError` unless every member matches its CRC. Only a megabyte is read at a time.

    PyTorch never checks the CRCs, and NumPy does only for the arrays that it reads to their end.
    """
    with path.open("rb") as file:
        try:
            damaged = zipfile.ZipFile(file).testzip()
        except Exception as error:  # Damage to a header can raise almost any kind.
            raise ValueError(f"it is not a whole zip archive: {error}") from error
    if damaged is not None:
        raise ValueError(f"{damaged} in it does not match its checksum")
