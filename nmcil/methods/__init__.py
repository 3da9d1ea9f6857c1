"""The methods, one file each. `METHODS` in the settings says which name runs which learner."""

from nmcil.methods.alade import Alade
from nmcil.methods.bdt_smt import BdtSmt
from nmcil.methods.derpp import DarkReplay
from nmcil.methods.er import ExperienceReplay
from nmcil.methods.finetune import Finetune
from nmcil.methods.icarl import Icarl
from nmcil.methods.joint import Joint
from nmcil.methods.learner import Learner

LEARNERS: dict[str, type[Learner]] = {
    "alade": Alade,
    "bdt_smt": BdtSmt,
    "derpp": DarkReplay,
    "er": ExperienceReplay,
    "finetune": Finetune,
    "icarl": Icarl,
    "joint": Joint,
}
