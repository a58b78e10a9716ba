"""Accelerators on the CPU, and loaders that `stoker.accelerate.prepare` has prepared for them."""

from accelerate import Accelerator, DataLoaderConfiguration

import stoker


def accelerator_with(steps=1, **options):
    config = DataLoaderConfiguration(**options)
    return Accelerator(cpu=True, gradient_accumulation_steps=steps, dataloader_config=config)


def prepared(dataset, *arguments, accelerator=None, **options):
    loader = stoker.DataLoader(dataset, *arguments, **options)
    return stoker.accelerate.prepare(accelerator or accelerator_with(), loader)
