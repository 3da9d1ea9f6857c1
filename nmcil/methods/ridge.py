"""A closed-form classifier on frozen extractors (as in RanPAC: McDonnell et al., NeurIPS 2023).

It is solved from sums over all samples so far, so the order of the classes does not matter, and none is
forgotten. Exemplars are not needed for that. Those that it keeps serve `fit` and exports.
"""

from dataclasses import replace

from export.model.prototypes import Prototypes
from nmcil.methods.finetune import Frozen, shipped_space
from nmcil.methods.learner import LearnerState
from nmcil.methods.ridge_model import PREFIX, RidgeModel
from nmcil.methods.ridge_settings import RidgeSettings


class Ridge(Frozen):
    settings_class = RidgeSettings
    settings: RidgeSettings

    def learn(self) -> LearnerState:
        before, random_features = self.before, self.settings.random_features
        self.require_exemplars(len(before.state.get(f"{PREFIX}counts", ())) if before else 0)
        if before:
            model = RidgeModel.of(before, self.session, self.x)
        else:
            model = RidgeModel([self.first_extractor(random_features)], self.session, self.x)
        model.add(self.x, self.y, self.groups())
        solution, outputs = model.solve()
        learnt = replace(model.learnt(solved=(solution, outputs)), left_out=outputs[-len(self.y) :])
        space = None if before or random_features else shipped_space(self.settings)
        return replace(learnt, prototypes=Prototypes.empty(space)) if space else learnt
