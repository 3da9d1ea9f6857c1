"""A memory in which every sample of the stream is equally likely to be (Vitter 1985)."""

import torch
from torch import Tensor, nn

from nmcil.loop.processes import to_device
from nmcil.methods.learner import Learner
from nmcil.store.files import with_prefix_removed


class Reservoir(nn.Module):
    """Raw samples `x` and their labels `y`, -1 in the slots still empty."""

    x: Tensor
    y: Tensor
    seen: Tensor

    def __init__(self, capacity: int, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("x", like.new_zeros(capacity, *like.shape[1:]))
        self.register_buffer("y", torch.full((capacity,), -1, device=like.device))
        self.register_buffer("seen", torch.tensor(0))

    @classmethod
    def of(cls, learner: Learner) -> "Reservoir":
        """The learner's memory as the last task left it, in a type that holds the new samples too."""
        kept = with_prefix_removed(learner.before.state, "memory.") if learner.before else {}
        like = learner.x[:0].to(torch.promote_types(learner.x.dtype, kept.get("x", learner.x).dtype))
        reservoir = cls(learner.settings.memory, like)
        if "seen" in kept and len(kept["y"]) <= len(reservoir.y):  # fewer if classes were forgotten
            filled = int((kept["y"] >= 0).sum())
            reservoir.x[:filled], reservoir.y[:filled] = kept["x"][:filled], kept["y"][:filled]
            reservoir.seen += int(kept["seen"]) if filled == len(reservoir.y) else filled
        elif learner.before and (exemplars := learner.before.exemplars()):
            reservoir.offer(*exemplars)  # another method's, or a larger memory's
        return reservoir

    def __len__(self) -> int:
        return min(int(self.seen), len(self.y))

    def draw(self, count: int) -> Tensor:
        """Random filled slots, without replacement."""
        return torch.randperm(len(self))[:count]

    def offer(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The n-th arrival takes a random slot with probability capacity / n. Returns (slots, rows taken)."""
        capacity, seen, taken = len(self.y), int(self.seen), {}
        for row, chance in enumerate(torch.rand(len(y), dtype=torch.float64).tolist()):
            arrival = seen + row
            slot = arrival if arrival < capacity else int(chance * (arrival + 1))
            if slot < capacity:
                taken[slot] = row
        self.seen += len(y)
        slots, rows = to_device(torch.tensor([[*taken], [*taken.values()]], dtype=torch.long), y.device)
        self.x[slots], self.y[slots] = x[rows].to(self.x.dtype), y[rows]
        return slots, rows
