"""The interface that solvers see, and the numeric sups. JAX only: no SymPy."""

from mfcp_compiler.model.graph import DenseGraph, Graph, SparseGraph
from mfcp_compiler.model.model import Model, Policy
from mfcp_compiler.model.runtime import set_up_jax

__all__ = ["DenseGraph", "Graph", "Model", "Policy", "SparseGraph", "set_up_jax"]
