"""Laws, points and CSV files, read as people write them. It needs only NumPy."""

from mfcp_compiler.tables.laws import checked_laws, checked_points, parse_law
from mfcp_compiler.tables.matrices import read_array, read_series
from mfcp_compiler.tables.points import read_points, read_reference
from mfcp_compiler.tables.sheet import read_text, write_csv

__all__ = [
    "checked_laws",
    "checked_points",
    "parse_law",
    "read_array",
    "read_points",
    "read_reference",
    "read_series",
    "read_text",
    "write_csv",
]
