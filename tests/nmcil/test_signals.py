import pytest
import torch

from export.model import OUTPUT
from nmcil.backbones.builder import Builder
from nmcil.backbones.temporal import temporal
from nmcil.config.settings import Settings
from nmcil.data import InputFormat
from nmcil.loop.inputs import Inputs

ANALOG = InputFormat(kind="analog", shape=(2, 1, 16), signal="series", mean=(100, 200))
EVENTS = InputFormat(kind="events", shape=(2,), frames=16, signal="series")
RAMPS = torch.arange(1, 17) + torch.tensor([[100], [200]])


def inputs(form, **settings):
    return Inputs(form, Settings(augment=True, **settings), torch.device("cpu"))


def moved(form, moves):
    """[samples, channels, steps] of a ramp from 1 to 16 in each channel."""
    if form.kind == "events":
        return inputs(form).augmented((RAMPS % 100).T.expand(len(moves), -1, -1), moves).transpose(1, 2)
    return inputs(form).augmented(RAMPS[:, None].expand(len(moves), -1, -1, -1), moves)[:, :, 0]


@pytest.mark.parametrize("form", [ANALOG, EVENTS])
@pytest.mark.parametrize(
    ("move", "expected"),
    [
        ([0, 0, 5, 0], range(1, 17)),
        ([2, 2, 0, 0], [1, 1, *range(1, 15)]),
        ([-1, -1, 3, 2], [2, 3, 4, 0, 0, *range(7, 17), 16]),
        ([0, 1, 15, 2], [*range(1, 9), *range(8, 15), 0]),
    ],
)
def test_a_signal_is_shifted_stretched_and_masked_along_time(form, move, expected):
    assert moved(form, torch.tensor([move])).tolist() == [[list(expected)] * 2]


@pytest.mark.parametrize("form", [ANALOG, EVENTS])
def test_a_signal_never_runs_backwards(form):
    samples = moved(
        form, inputs(form, flip=True, shift=100).draw_moves(300, torch.Generator().manual_seed(0))
    )
    assert len(samples.unique(dim=0)) > 200
    for row in samples[:, 0]:
        assert len(heard := row[row != 0]) >= 14
        assert (heard.diff() >= 0).all()


def test_images_draw_the_numbers_that_stored_runs_were_trained_with():
    generator = torch.Generator().manual_seed(3)
    expected = [torch.randint(*bounds, generator=generator) for bounds in [(-4, 5, (9, 2)), (2, (9, 1))]]
    moves = inputs(InputFormat(kind="analog", shape=(3, 8, 8))).draw_moves(9, generator.manual_seed(3))
    assert torch.equal(moves, torch.cat(expected, dim=1))


@pytest.mark.parametrize("shape", [(1, 16, 32), (1, 5, 1), (1, 40, 100), (3, 1, 1), (6, 1, 1000)])
def test_the_temporal_backbone_takes_any_length(shape):
    graph = temporal(Builder(shape, Settings(width=3)))
    assert graph.shapes[OUTPUT] == (6,)
    assert graph.input_shape(graph.last)[1:] <= (1, 8)
