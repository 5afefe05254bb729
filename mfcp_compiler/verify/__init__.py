"""The verdict: how right a value function is."""
