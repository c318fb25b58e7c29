"""Reads a text file that has one record on each line."""

import sys
from pathlib import Path


def read_records(path: Path, encoding: str) -> list[str]:
    try:
        text = path.read_text(encoding)
    except OSError as error:
        sys.exit(f"Cannot read {path}: {error.strerror}.")
    except (UnicodeError, LookupError):
        sys.exit(f"{path} is not {encoding} text. Name its encoding with --encoding.")
    return [line.strip() for line in text.split("\n") if line.strip()]
