"""The self-check: a few samples go through both stoker's steps and the real ones.

It guards against a torchvision or Pillow that has changed, and never runs the user's code.
`compare` says what counts as the same. `leaves` and `device` apply that to a loader's plan, and
stand-ins and `PerSample` apply it to their own steps.
"""
