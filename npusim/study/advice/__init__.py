"""What would make a model faster: changes to the model, to how it is compiled, and to the hardware."""

from npusim.study.advice.changes import Change
from npusim.study.advice.loss import Loss, LossKind
from npusim.study.advice.model import losses
from npusim.study.advice.trials import Advice, Trial, advise

__all__ = ["Advice", "Change", "Loss", "LossKind", "Trial", "advise", "losses"]
