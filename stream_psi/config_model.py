"""The base class of every section of the config file."""

from pydantic import BaseModel, ConfigDict


class ConfigModel(BaseModel):
    """A frozen config section. Unknown keys are rejected, and errors never quote input values."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
    )
