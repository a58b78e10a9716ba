"""The self-check: a few samples go through both stoker's steps and the real ones.

It guards against a torchvision or Pillow that has changed, and never runs the user's code.
`compare` says what counts as the same. `leaves` and `device` apply that to a loader's plan, and
`PerSample` applies it to its own steps. `recorded` has a trial for each recorded call.
"""
