from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from orchestra.clock import parse_duration

Seconds = Annotated[float, BeforeValidator(parse_duration)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
