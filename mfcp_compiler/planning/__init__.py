"""The optimal flow from one start, found without a network."""
