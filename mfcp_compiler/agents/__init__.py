"""N agents: their counts, their exact optimum, and simulation."""
