"""Decides what runs where, as a pure function of the pipeline, the options and the machine."""

from stoker.plan.dataset import ExecutorKind, Plan, make_plan
from stoker.plan.device import DeviceWork
from stoker.plan.leaf import (
    SOURCE_DIFFERS,
    CachePoint,
    LeafPlan,
    Prefix,
    Verdicts,
    plan_leaf,
    with_masks,
)
from stoker.plan.options import Destination, Machine, PlanOptions
from stoker.plan.placement import Placement, Runs

__all__ = [
    "SOURCE_DIFFERS",
    "CachePoint",
    "Destination",
    "DeviceWork",
    "ExecutorKind",
    "LeafPlan",
    "Machine",
    "Placement",
    "Plan",
    "PlanOptions",
    "Prefix",
    "Runs",
    "Verdicts",
    "make_plan",
    "plan_leaf",
    "with_masks",
]
