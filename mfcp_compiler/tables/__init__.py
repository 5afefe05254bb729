"""Laws, points and CSV files, read as people write them. pandas is loaded with the first file."""

from mfcp_compiler.tables.export import write_csv
from mfcp_compiler.tables.laws import checked_laws, checked_points, parse_law
from mfcp_compiler.tables.points import read_points, read_reference
from mfcp_compiler.tables.sheet import read_text

__all__ = [
    "checked_laws",
    "checked_points",
    "parse_law",
    "read_points",
    "read_reference",
    "read_text",
    "write_csv",
]
