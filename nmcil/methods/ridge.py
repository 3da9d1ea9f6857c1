"""A closed-form classifier on frozen extractors (as in RanPAC: McDonnell et al., NeurIPS 2023).

It is solved from sums over all samples so far, so the order of the classes does not matter, and none is
forgotten. Exemplars are not needed for that. Those that it keeps serve `fit` and exports.
"""

from nmcil.backbones.features import with_feature_layer
from nmcil.config.resolve import is_network_file
from nmcil.execution.extractor import Extractor
from nmcil.methods.finetune import Finetune
from nmcil.methods.learner import LearnerState
from nmcil.methods.ridge_model import RidgeModel, has_sums
from nmcil.methods.ridge_settings import RidgeSettings


class Ridge(Finetune):
    settings_class = RidgeSettings
    settings: RidgeSettings

    def learn(self) -> LearnerState:
        if not (self.before and has_sums(self.before)):
            self.require_exemplars()
        model = (
            RidgeModel.of(self.before, self.session, self.x)
            if self.before
            else RidgeModel([self.first_extractor()], self.session, self.x)
        )
        model.add(self.x, self.y, self.groups())
        return model.learnt()

    def first_extractor(self) -> Extractor:
        """A backbone that comes with weights is frozen as it is. Any other is first trained on this task."""
        if self.settings.pretrained or is_network_file(self.settings.backbone):
            graph, steps = self.backbone_graph(), self.time_steps()
        else:
            self.descend(network := self.fixed_network())
            graph, steps = network.extractors[0].graph(), network.time_steps
        graph = with_feature_layer(
            graph, steps, self.calibration_samples(), self.settings.random_features, self.settings.max_spikes
        )
        return Extractor(graph, steps).to(self.processes.device).eval().requires_grad_(False)
