"""Prints the names and contents of the files in the folder that its argument names."""

import sys
from pathlib import Path


class Run:
    """The export of wasi:cli/run."""

    def run(self) -> None:
        """Greets when no folder is named."""
        if len(sys.argv) < 2:
            print("Hello, world!")
            return
        for path in sorted(Path(sys.argv[1]).iterdir()):
            print(f"{path.name}: {path.read_text()}")
