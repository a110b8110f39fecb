"""The reference methods, one a file. A new one is a subclass of `Method` and a line in `METHODS`."""

from iebench.models.methods.augself import AugSelf
from iebench.models.methods.base import Batch, Method, Output, Setup
from iebench.models.methods.byol import BYOL
from iebench.models.methods.capsie import CapsIE
from iebench.models.methods.conditional_byol import ConditionalBYOL
from iebench.models.methods.conv_jepa import ConvJEPA
from iebench.models.methods.equicaps import EquiCaps
from iebench.models.methods.equimod import EquiMod
from iebench.models.methods.lejepa import LeJEPA
from iebench.models.methods.sen import SEN
from iebench.models.methods.seq_jepa import SeqJEPA
from iebench.models.methods.sie import SIE
from iebench.models.methods.simclr import SimCLR
from iebench.models.methods.simsiam import SimSiam
from iebench.models.methods.supervised import Supervised
from iebench.models.methods.vicreg import VICReg
from iebench.models.methods.vicreg_trajectory import VICRegTrajectory

__all__ = ["METHODS", "Batch", "Method", "Output", "Setup"]

METHODS: dict[str, type[Method]] = {
    "seq-jepa": SeqJEPA,
    "equicaps": EquiCaps,
    "capsie": CapsIE,
    "sie": SIE,
    "sen": SEN,
    "equimod": EquiMod,
    "augself": AugSelf,
    "conditional-byol": ConditionalBYOL,
    "conv-jepa": ConvJEPA,
    "simclr": SimCLR,
    "vicreg": VICReg,
    "vicreg-trajectory": VICRegTrajectory,
    "byol": BYOL,
    "simsiam": SimSiam,
    "lejepa": LeJEPA,
    "supervised": Supervised,
}
