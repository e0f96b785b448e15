"""What a loaded model has in place of a function, which no file holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True)
class Unsaved:
    """A parameter that was code, of which only the name was saved."""

    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise ValueError(f"{self.name} was saved by name only. Pass it again with set_params.")


def ask_for_unsaved(parameters: dict[str, Any]) -> None:
    for parameter, value in parameters.items():
        if isinstance(value, Unsaved):
            raise ValueError(
                f"{parameter}={value.name} was saved by name only, since a model file holds no code. To fit "
                f"again, pass it with set_params({parameter}=...)."
            )
