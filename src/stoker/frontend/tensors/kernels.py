"""The table of rules for the functions that v2 runs on a tensor of an image or of a mask.

Inside a `Compose` a rule gets a pending tensor and gives one. Called from anywhere else, it gets a
real tensor and makes its result at once.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from torchvision.transforms.v2 import functional

from stoker.frontend.recording.calls import Place, records
from stoker.frontend.recording.observers import is_observed
from stoker.frontend.recording.recorder import Recorder
from stoker.frontend.tensors.pending import PendingTensor

Result = PendingTensor | None
Kernel = Callable[..., Result]

# By the function that a step asks for, the name of the call that stands for it.
KERNELS: dict[Callable[..., Any], str] = {}
# The functions that only make a view of a real tensor, which takes torchvision no time.
VIEWS: set[Callable[..., Any]] = set()


def kernel(
    module: Any, name: str, *skips: Place, is_view: bool = False
) -> Callable[[Kernel], Kernel]:
    """Registers a function from one pending tensor to the next, or to None if it declines."""
    call = f"v2.{name}"
    KERNELS[getattr(functional, name)] = call
    if is_view:
        VIEWS.add(getattr(functional, name))

    def register(function: Kernel) -> Kernel:
        @wraps(function)
        def rule(recorder: Recorder, image: Any, *arguments: Any, **keywords: Any) -> Any:
            pending = image
            if type(image) is not PendingTensor:
                is_wanted = not (is_view or is_observed())
                pending = PendingTensor.adopt(recorder, image) if is_wanted else None
            result = pending and function(recorder, pending, *arguments, **keywords)
            if result is None:
                return NotImplemented
            recorder.recorded[call] += 1
            if pending is image:
                return result
            return image if result is pending else result.render(recorder)

        records(call, (module, f"{name}_image"), *skips)(rule)
        return function

    return register
