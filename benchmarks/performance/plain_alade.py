"""ALADE-SNN written plainly on SpikingJelly, as a careful research script would be.

The frozen extractors run without gradients, and stage 2's features are computed once. The tasks, the
augmentation, the losses, the schedule and the choice of exemplars are ours, so that only the speed differs.
"""

from copy import deepcopy

import torch
from torch import nn
from torch.nn import functional

from benchmarks.performance.peers import PeerExtractor, backbone_layout, spikingjelly_neuron
from nmcil.loop.inputs import Inputs
from nmcil.loop.optimiser import rate_factor
from nmcil.loop.tasks import stream
from nmcil.methods.alignment import LogitOffset
from nmcil.methods.exemplars import balanced_subset, choose_exemplars
from nmcil.methods.losses import auxiliary_labels, distillation_loss, tet_loss


def new_head(features, classes):
    head = nn.Linear(features, classes, bias=False)
    nn.init.kaiming_normal_(head.weight, nonlinearity="linear")
    return head


def features_of(extractors, images):
    images = images.contiguous(memory_format=torch.channels_last)
    return torch.cat([extractor(images) for extractor in extractors], dim=-1)


@torch.no_grad()
def rates(extractors, images):
    return torch.cat([features_of(extractors, batch).mean(0) for batch in images.split(64)])


def stage_1(frozen, extractor, teacher, x, y, task, inputs, settings):
    width = 4 * settings.width
    head, auxiliary = new_head(width * task.number, task.classes), new_head(width, len(task.new_classes) + 1)
    parameters = [*extractor.parameters(), head.weight, auxiliary.weight]
    optimizer = torch.optim.AdamW(parameters, weight_decay=settings.weight_decay, fused=True)
    head.weight.data[task.known :, :-width] = 0
    for epoch in range(settings.epochs):
        batches = torch.randperm(len(y)).tensor_split(-(-len(y) // settings.batch_size))
        for index, batch in enumerate(batches):
            progress = (epoch + (index + 0.5) / len(batches)) / settings.epochs
            optimizer.param_groups[0]["lr"] = settings.learning_rate * rate_factor(
                settings, task.number, progress
            )
            images, labels = inputs.augmented(x[batch]), y[batch]
            new = features_of([extractor], images)
            if frozen:
                with torch.no_grad():
                    old = features_of(frozen, images)
                logits = head(torch.cat([old, new], dim=-1))
                loss = tet_loss(logits, labels, 1e-3) + distillation_loss(logits, teacher(old).detach())
                loss = loss + tet_loss(auxiliary(new), auxiliary_labels(labels, task.known), 1e-3)
            else:
                loss = tet_loss(head(new), labels, 1e-3)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            head.weight.data[task.known :, :-width] = 0
    return head


def stage_2(features, labels, task, settings):
    head, offset = new_head(features.shape[1], task.classes), LogitOffset()
    optimizer = torch.optim.SGD(head.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    is_new, true_logits = torch.arange(task.classes) >= task.known, torch.empty(len(labels))
    for epoch in range(settings.stage2_epochs):
        late = epoch >= settings.stage2_epochs // 2
        optimizer.param_groups[0]["lr"] = settings.stage2_learning_rate * (0.1 if late else 1)
        for batch in torch.randperm(len(labels)).split(settings.batch_size):
            logits = head(features[batch])
            optimizer.zero_grad()
            functional.cross_entropy(logits + offset.value * is_new, labels[batch]).backward()
            optimizer.step()
            true_logits[batch] = logits.detach().gather(1, labels[batch, None])[:, 0]
        if late:
            offset.update(float(true_logits[is_new[labels]].mean() - true_logits[~is_new[labels]].mean()))
    return head


def train_plainly(data, settings):
    """The accuracy after each task, in percent."""
    torch.manual_seed(settings.seed)
    inputs = Inputs(data.input, settings, torch.device("cpu"))
    layout = backbone_layout(settings.backbone, settings.width, data.input.shape, settings.stem_stride)
    extractor = PeerExtractor(layout, spikingjelly_neuron, settings.time_steps).to(
        memory_format=torch.channels_last
    )
    extractors, head, memory, tests, accuracies = [], None, [], [], []
    for task in stream(data, settings):
        x, y = map(
            torch.cat, zip(*memory, (torch.tensor(task.train.x), torch.tensor(task.train.y)), strict=True)
        )
        extractor = deepcopy(extractor).train()
        head = stage_1(extractors, extractor, head, x, y, task, inputs, settings)
        extractors.append(extractor.eval())
        if task.known:
            subset = balanced_subset(y, task.known)
            head = stage_2(rates(extractors, inputs.augmented(x[subset])), y[subset], task, settings)
        quota, first_new = settings.memory // task.classes, len(y) - len(task.train)
        kept = choose_exemplars(
            y, first_new, quota, lambda rows, x=x: rates(extractors, inputs.plain(x[rows]))
        )
        memory = [(x[kept], y[kept])]
        tests.append((torch.tensor(task.test.x), torch.tensor(task.test.y)))
        test_x, test_y = map(torch.cat, zip(*tests, strict=True))
        predictions = head(rates(extractors, inputs.plain(test_x))).argmax(1)
        accuracies.append(100 * (predictions == test_y).float().mean().item())
    return accuracies
