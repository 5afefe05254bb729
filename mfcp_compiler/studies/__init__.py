"""Questions of what if: sensitivities, sweeps, and a world that differs from the model."""
