"""Wall time and peak memory of whole commands, from an empty compilation cache. Needs POSIX."""

import argparse
import json
import resource
import tempfile
import time
from subprocess import PIPE

from true_values import REFERENCES
from whole_run import started


def timed(folder: str, *words: str) -> tuple[float, str]:
    began = time.perf_counter()
    printed = started(folder, *words, stdout=PIPE, stderr=PIPE).communicate()[0]
    return time.perf_counter() - began, printed


def first_progress(folder: str, *words: str) -> float:
    """Seconds until the first steps are reported."""
    began = time.perf_counter()
    with started(folder, *words, stdout=PIPE, stderr=PIPE) as process:
        next(line for line in process.stderr if line.startswith("Training"))
        process.kill()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--states", nargs="+", type=int, default=[2, 200])
    options = parser.parse_args()
    print("| command | seconds | result |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        print(f"| `mfcp --help` | {timed(folder, '--help')[0]:.1f} | |")
        for d in sorted(options.states):
            train = ("train", "poster", "--set", f"states={d}", "--json")
            seconds, printed = timed(folder, *train)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
            told, table = json.loads(printed), str(REFERENCES / f"poster_{d}.csv")
            true = json.loads(
                timed(folder, "verify", told["path"], "--reference", table, "--json")[1]
            )
            result = (
                f"{peak:.2f} GB; reports {told['value_error']:.1e}; "
                f"by the table {true['value_error']:.1e}, regret {true['regret']:.1e}"
            )
            print(f"| `mfcp train poster`, {d} states | {seconds:.1f} | {result} |")
            print(
                f"| again, to its first steps | {first_progress(folder, *train):.1f} | |",
                flush=True,
            )


if __name__ == "__main__":
    main()
