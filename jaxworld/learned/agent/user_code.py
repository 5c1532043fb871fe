"""How an agent refers to a user's function or Flax module.

A checkpoint holds the code's name and hashes, and never the code. Opening one imports nothing.
"""

import dataclasses
from typing import Any

from jaxworld.errors import JaxworldValueError

# What this process has been given for training, by name and digest. An agent that is loaded later finds its code here.
_known_code: dict[tuple[str, str], Any] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class UserCode:
    """A reference to a user's function or Flax module.

    Attributes:
        name: What messages call it: "file.py:name" without the file's folder, or else the object's own name.
        digest: A hash of what it computed in training.
        source_digest: A hash of its source, if a config named it.
        value: The function or the module. It is not saved, and is None until this process is given it.
    """

    name: str
    digest: str = ""
    source_digest: str = ""
    value: Any = dataclasses.field(init=False, default=None, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", _known_code.get((self.name, self.digest)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UserCode):
            return False
        return (self.name, self.digest) == (other.name, other.digest) and self.value is other.value

    def __hash__(self) -> int:
        return hash((self.name, self.digest))

    def with_value(self, value: Any) -> "UserCode":
        """Returns a copy that refers to this function or module."""
        code = dataclasses.replace(self)
        object.__setattr__(code, "value", value)
        return code

    def with_digest(self, digest: str) -> "UserCode":
        """Returns a copy with a digest. In this process, a copy that is saved and loaded keeps its value."""
        _known_code[self.name, digest] = self.value
        return dataclasses.replace(self, digest=digest)

    def require(self, argument: str) -> Any:
        """Returns the function or the module. `argument` is its name in `Agent.with_code`, for the error."""
        if self.value is not None:
            return self.value
        advice = f"Give it to the agent with agent.with_code({argument}=...)"
        if self.source_digest:
            advice = (
                "If you trust the run, pass its folder with --trust-code to `jaxworld evaluate`, or with "
                f"trust_code=True to jaxworld.train.load_agent or score. Or use agent.with_code({argument}=...)"
            )
        raise JaxworldValueError(
            f"this agent was trained with the Python code {self.name}, which loading never imports. {advice}."
        )
