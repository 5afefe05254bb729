"""Which parameters matter, what a range of one does, and what a plan pays in another world."""

import mfcp_compiler as mfcp

model = mfcp.compile(mfcp.load("lockdown"))

best = mfcp.plan(model, sensitivities=True)
print(best.sensitivities.to_frame())

sweep = mfcp.sweep(model, {"beta": [0.4, 0.5, 0.6]})
print(sweep.to_frame()[["beta", "cost", "error"]])

faster = mfcp.compile(mfcp.load("lockdown", beta=0.6))
print(f"At beta = 0.6 the plan for 0.5 pays {mfcp.simulate(faster, best).cost:.5f},")
print(f"and the optimum {sweep.costs[-1]:.5f}.")
