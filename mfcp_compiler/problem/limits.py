"""The stated limits on a problem. Input past one is refused before any work is spent on it."""

FILE_BYTES = 16 * 2**20
FORMULA_LENGTH = 20_000
NESTING = 50
FORMULA_NODES = 20_000
"""Names, numbers and operations in one formula, once its definitions are substituted."""
EXPONENT = 1000
STATES = 100_000
ENTRIES = 25_000_000
"""Edges, or members of one family, or terms of one sum taken at all its indices."""
PAIRS = 10**9
"""Pairs at which an `edges` condition is tried, unless it depends on j - i alone."""
STORED_ENTRIES = 4_000_000
"""An indexed parameter formula with more entries is substituted instead of stored."""
JUMPS = 100_000
"""Times at which the data jump or bend."""
CONSTRAINTS = 100_000
"""Members of one family of constraints."""
