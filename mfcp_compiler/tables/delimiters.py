"""What separates a file's cells. csv.Sniffer splits decimal commas, so it is of no use."""

import csv
import itertools
import re
from typing import Literal

from mfcp_compiler.tables.dates import is_date
from mfcp_compiler.tables.numerals import is_numeral

Content = Literal["table", "list", "names"]
"""A list may be one column with decimal commas, and names may hold spaces and numbers."""


def delimiter_of(text: str, content: Content) -> str:
    """Of those that cut most rows, the one that leaves the most digits in numbers and dates."""
    head = [x[: 2**14] for x in text[: 2**20].split("\n") if x.strip() and x[0] != "#"]
    lines = list(itertools.islice((x for x in head if re.search(r"\d", x)), 50))
    lines = lines if 2 * len(lines) >= min(len(head), 6) else head[:50]
    found: dict[str, int] = {}
    for delimiter in "\t;|," + " " * (content != "names"):
        rows = [row for line in lines if len(row := _cut(line, delimiter)) > 1]
        values = [x for row in rows for x in row if is_numeral(x) or is_date(x)]
        # Names and dates hold spaces, so rows with words are cut there only as a last resort.
        is_inner = delimiter == " " and found and len(values) < sum(map(len, rows))
        if rows and 2 * len(rows) >= len(lines) and not is_inner:
            found[delimiter] = sum(x.isdigit() for value in values for x in value)
    if content == "list" and _is_one_column(text.split("\n")):
        return max((x for x in found if x not in ", "), key=found.__getitem__, default="")
    return max(found, key=found.__getitem__, default="")


def _cut(line: str, delimiter: str) -> list[str]:
    line = line.strip(" ")
    if delimiter == " " and ", " in line:
        return [line]
    return [x.strip() for x in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _is_one_column(lines: list[str]) -> bool:
    """Whether each comma could be a decimal mark, and the header or some number has none."""
    pairs = [line.strip() for line in lines if "," in line]
    others = [line for line in lines if line.strip() and "," not in line and line[0] != "#"]
    number = r"[-−+]?\d+([. ]\d{3})*,\d+"
    return bool(pairs and others) and all(re.fullmatch(number, x) for x in pairs)
