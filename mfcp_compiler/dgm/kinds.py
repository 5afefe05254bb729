"""The equations that the engine solves, as values of one record of parts."""

from typing import NamedTuple

from mfcp_compiler.dgm.agent_rollouts import AgentLoss, AgentRoller
from mfcp_compiler.dgm.game_rollouts import GameLoss, GameRoller
from mfcp_compiler.dgm.losses import RolloutLoss
from mfcp_compiler.dgm.rollouts import Roller
from mfcp_compiler.dgm.scales import Scales
from mfcp_compiler.dgm.settings import Settings
from mfcp_compiler.model import Model


class Kind(NamedTuple):
    network: str | None
    """None leaves it to the method."""
    roller: type[Roller]
    loss: type[RolloutLoss]


KINDS = {
    "control": Kind(None, Roller, RolloutLoss),
    "game": Kind("game", GameRoller, GameLoss),
    "agents": Kind("agents", AgentRoller, AgentLoss),
}


def roller_for(settings: Settings, model: Model, scales: Scales) -> Roller:
    more = {"agents": settings.agents} if settings.agents else {}
    return KINDS[settings.kind].roller(model, scales, False, **more)
