"""What is to be solved, and no more."""
