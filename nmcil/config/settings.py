"""Every setting of a run, validated."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from export.model import Neuron
from nmcil.config.energy import parse_energy
from nmcil.config.registry import METHODS
from nmcil.config.sizes import parse_bytes, parse_count
from nmcil.data import DataOptions


def _no_booleans(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _energy_as_typed(value: Any) -> Any:
    parse_energy(value)
    return value


Whole = Annotated[int, BeforeValidator(_no_booleans), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, BeforeValidator(_no_booleans), Field(ge=0)]
Share = Annotated[Amount, Field(le=1)]


class Settings(DataOptions):
    """docs/settings.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # The data and its tasks
    data: Annotated[str, Field(min_length=1)] = "digits"
    tasks: Annotated[Count, Field(le=1000)] | None = None
    first_task_classes: Count | None = None
    class_order: str | tuple[int | str, ...] | None = None
    classes: Count | None = None
    samples_per_class: Count | None = None
    validation_per_class: Whole = 20
    domain_shift: Literal["rotate", "permute"] | None = None
    seed: Annotated[Whole, Field(lt=2**63)] = 0

    # The network
    backbone: str = "resnet8"
    width: Annotated[Count, Field(le=8192)] = 16
    stem_stride: Annotated[Count, Field(le=4)] = 1
    batch_norm: bool = True
    neuron: Literal["lif", "relu"] = "lif"
    time_steps: Annotated[Count, Field(le=1000)] = 4
    decay: Annotated[Amount, Field(gt=0, le=1)] = 0.5
    threshold: Annotated[Amount, Field(gt=0)] = 1.0
    reset: Literal["zero", "subtract"] = "zero"
    max_spikes: Annotated[Count, Field(le=255)] = 1
    synaptic_decay: Annotated[Amount, Field(lt=1)] = 0.0
    floor: Annotated[float, BeforeValidator(_no_booleans), Field(le=0)] | None = None
    dt: Annotated[Amount, Field(gt=0)] | None = None
    chip: Literal["speck", "xylo"] | None = None
    stages: Annotated[Count, Field(le=4)] = 4
    weights: str | None = None

    # Training
    method: str = "alade"
    memory: Annotated[Whole, Field(le=1_000_000)] = 2000
    epochs: Count = 10
    batch_size: Count = 64
    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Annotated[Amount, Field(gt=0)] = 0.005
    momentum: Annotated[Amount, Field(lt=1)] = 0.9
    weight_decay: Amount = 5e-4
    schedule: Literal["cosine", "milestones", "constant"] = "cosine"
    warmup: Annotated[Amount, Field(lt=1)] = 0.03
    milestones: tuple[Share, ...] = (110 / 170, 130 / 170)
    first_task_length: Annotated[Amount, Field(gt=0)] = 1.0
    first_task_milestones: tuple[Share, ...] | None = None
    firing_penalty: Amount = 0.0
    augment: bool = False
    shift: Whole = 4
    flip: bool = True

    # ALADE-SNN and DER
    tet_loss: bool = True
    tet_regulariser: Share = 1e-3
    auxiliary_head: bool = True
    distillation: bool = True
    oton_suppression: bool = True
    stage2: bool = True
    rebalancing: Literal["retrain", "wa", "bic"] = "retrain"
    logit_alignment: bool = True
    label_smoothing: Annotated[Amount, Field(lt=1)] = 0.0
    herding: bool = True
    memory_per_class: Count | None = None
    stage2_epochs: Count = 30
    stage2_learning_rate: Annotated[Amount, Field(gt=0)] = 0.1

    # BDT-SMT and the replay baselines
    replay_batch_size: Count = 32
    consistency_weight: Amount = 0.15
    plastic_model: bool = True
    plastic_frequency: Share = 1.0
    stable_frequency: Share = 0.9
    backward_momentum: Share = 0.99
    plastic_momentum: Share | None = None
    forward_transport: bool = True
    forward_momentum: Share = 0.99
    transported_share: Share = 1 / 3
    importance: Literal["si", "ewc", "mas"] = "si"
    replay_label_weight: Amount = 1.0

    # Ridge
    random_features: Annotated[Whole, Field(le=16384)] = 0
    ridge_penalty: Annotated[Amount, Field(gt=0)] | None = None
    background_samples: Annotated[Whole, Field(le=10_000)] = 0

    # Speed
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    frozen_views: Whole = 2
    cache_mb: Whole = 1024
    checkpoint_seconds: Amount = 30

    # The budget
    target: str | None = None
    energy: Annotated[str, BeforeValidator(_energy_as_typed)] | None = None
    cores: Count | None = None
    flash: Annotated[int, BeforeValidator(parse_bytes)] | None = None
    ram: Annotated[int, BeforeValidator(parse_bytes)] | None = None
    instructions: Annotated[int, BeforeValidator(parse_count)] | None = None
    fit_effort: Annotated[Amount, Field(gt=0, le=1000)] = 1.0

    @property
    def pretrained(self) -> bool:
        return self.backbone.startswith("pretrained-")

    def neuron_node(self) -> Neuron:
        rule = self.model_dump(
            include={"decay", "threshold", "reset", "max_spikes", "synaptic_decay", "floor"}
        )
        if self.chip == "speck" and self.floor is None:  # it never resets, so membranes must not sink
            rule["floor"] = 0.0
        return Neuron(self.neuron, **rule)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.neuron == "relu" and self.time_steps != 1:
            raise ValueError("A relu network has one time step. Leave time_steps out.")
        if self.backbone != "mlp" and self.width > 512:
            raise ValueError(f"A width of {self.width} is past the limit of 512 for {self.backbone}.")
        if self.memory == 0 and self.method in METHODS.keys() - {"finetune", "joint", "ridge"}:
            raise ValueError(f"{self.method} needs exemplars. Raise memory, or use the method finetune.")
        if self.pretrained and (self.neuron, self.time_steps) != ("lif", 1):
            raise ValueError("A pretrained backbone spikes in one step. Leave neuron and time_steps out.")
        caps = self.energy, self.cores, self.flash, self.ram, self.instructions
        if (self.target is None) != all(cap is None for cap in caps):
            raise ValueError(
                "A budget is a target with energy, cores, flash, ram or instructions, as in "
                "--target loihi --energy 50uJ."
            )
        return self
