"""`mfcp report` after a short training: seconds, and the largest CSV. Prints a Markdown table."""

import argparse
import shutil
import tempfile
from pathlib import Path

from commands import timed
from whole_run import print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+")
    print_row("problem", "after `train`, s", "with an empty cache, s", "CSV, MB", heading=True)
    for problem in parser.parse_args().problems:
        with tempfile.TemporaryDirectory() as folder:
            timed(
                folder, "train", problem, "--out", "run", "--steps", "1000", "--optimiser", "soap"
            )
            after = timed(folder, "report", "run")[0]
            shutil.rmtree(Path(folder, "mfcp-compiler"))
            cold = timed(folder, "report", "run")[0]
            size = max(path.stat().st_size for path in Path(folder).glob("run/report/*.csv"))
        print_row(f"`{problem}`", f"{after:.1f}", f"{cold:.1f}", f"{size / 1e6:.1f}")


if __name__ == "__main__":
    main()
