"""From a problem file or SymPy expressions to one lowered form."""

from mfcp_compiler.problem.files import bundled, bundled_data, bundled_path
from mfcp_compiler.problem.form import Form
from mfcp_compiler.problem.overrides import parse_overrides

__all__ = ["Form", "bundled", "bundled_data", "bundled_path", "parse_overrides"]
