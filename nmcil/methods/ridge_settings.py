"""The settings of the closed-form classifier."""

from typing import Annotated

from pydantic import Field

from nmcil.config.settings import Positive, Settings, Whole


class RidgeSettings(Settings):
    random_features: Annotated[Whole, Field(le=16384, frozen=True)] = 0
    ridge_penalty: Positive | None = None
