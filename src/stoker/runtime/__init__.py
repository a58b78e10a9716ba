"""Runs a pass: from an order and a plan, through an executor, to the training loop.

    order -> executor (here, or in workers) -> device transfer -> delivery -> PassIterator

`planner` makes the plan and `assembly` joins the stages. Each stage hands a `Batch` to the next,
and only `delivery` records progress. Any thread can iterate a loader, and several passes can be
under way.
"""
