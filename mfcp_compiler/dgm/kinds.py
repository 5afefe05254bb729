"""The equations that the engine solves, as values of one record of parts."""

from typing import NamedTuple

from mfcp_compiler.dgm.game_rollouts import GameLoss, GameRoller
from mfcp_compiler.dgm.losses import RolloutLoss
from mfcp_compiler.dgm.rollouts import Roller


class Kind(NamedTuple):
    network: str | None
    """None leaves it to the method."""
    roller: type[Roller]
    loss: type[RolloutLoss]


KINDS = {
    "control": Kind(None, Roller, RolloutLoss),
    "game": Kind("game", GameRoller, GameLoss),
}
