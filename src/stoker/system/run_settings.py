"""What the switch was told. It lies in the environment, so that child processes inherit it."""

import json
import os
from typing import Any, NamedTuple

VARIABLE = "STOKER_SWITCH"


class RunSettings(NamedTuple):
    # The defaults for the loader's arguments of these names. None leaves the usual one.
    threads: int | None = None
    cache: str | float | None = None
    cache_dir: str | None = None
    # If a summary is wanted: where other processes leave their part, and which process prints it.
    summary_folder: str | None = None
    summary_pid: int | None = None

    @classmethod
    def read(cls) -> "RunSettings":
        return cls(**json.loads(os.environ.get(VARIABLE) or "{}"))

    def write(self) -> None:
        os.environ[VARIABLE] = json.dumps(self._asdict())

    def fill(self, options: dict[str, Any]) -> dict[str, Any]:
        """Returns a loader's options, with these in place of those that it left as they were."""
        usual = {"threads": None, "cache": "auto", "cache_dir": None}
        return options | {
            name: value
            for name, value in self._asdict().items()
            if name in usual and value is not None and options[name] == usual[name]
        }
