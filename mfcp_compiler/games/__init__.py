"""The problem as a game, from one start: equilibria, exploitability and tolls."""
