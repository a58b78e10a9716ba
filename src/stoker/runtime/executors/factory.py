"""Creates the executor that a plan names, for a dataset whose samples come from an order."""

from stoker.order.chunks import Order
from stoker.plan import ExecutorKind, Plan
from stoker.runtime.device.resident import Held
from stoker.runtime.executors.base import Executor, Resources
from stoker.runtime.executors.native import NativeExecutor
from stoker.runtime.executors.python import PythonExecutor

IndexedExecutor = Executor[Order]


def create_executor(plan: Plan, resources: Resources, held: Held | None = None) -> IndexedExecutor:
    """`held` is the device's copy of the dataset, if it has one."""
    if plan.executor is ExecutorKind.NATIVE:
        return NativeExecutor(plan, resources, held)
    assert plan.executor is ExecutorKind.PYTHON
    return PythonExecutor(plan, resources)
