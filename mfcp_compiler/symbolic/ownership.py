"""Whether every control and cost belongs to some one agent, as a game needs."""

from collections.abc import Iterable

from mfcp_compiler.errors import ProblemError
from mfcp_compiler.problem.form import Form
from mfcp_compiler.symbolic.blocks import Block


def require_owned(form: Form, blocks: Iterable[Block]) -> None:
    for table, costs in (("f", form.running), ("g", form.terminal)):
        for cost in (x for x in costs if x.state is None and x.label != "all"):
            if cost.per_jump is not None:
                raise ProblemError(
                    f"a game cannot take the cost of the inflow '{cost.label}', which no agent "
                    "inside pays. Leave it out, or charge it in the state that the inflow enters."
                )
            raise ProblemError(
                f"a game cannot take the `total` cost under [{table}], which belongs to no one "
                "agent. Write it per head: under `all` to share it evenly, or under the state "
                "whose agents pay it."
            )
    for block in (x for x in blocks if x.shared):
        names = ", ".join(f"'{name}'" for name in block.controls)
        raise ProblemError(
            f"a game cannot take the shared control {names}, which belongs to no one agent: it "
            "acts in several states, or on an inflow. Give each state a control of its own, and "
            "use it only in that state's rates and costs; or fix it, as a parameter."
        )
