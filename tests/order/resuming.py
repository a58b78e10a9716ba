"""What the tests of resuming share, with the check that every kind of loader goes through."""

import json
import random
from contextlib import closing
from itertools import islice

from tests.support import assert_same


def through_json(state):
    return json.loads(json.dumps(state))


def state_after(loader, steps):
    """Takes that many batches of a new pass, and breaks out of it."""
    with closing(iter(loader)) as batches:
        assert len(list(islice(batches, steps))) == steps
    return through_json(loader.state_dict())


def loaded(loader, state):
    loader.load_state_dict(state)
    return loader


def assert_resumes(make, remake=None, steps=None, later_epochs=1):
    """Saves in a run's second epoch: before it, at each step, and after it. Resumes from each."""
    loader = make()
    list(loader)
    states, epoch = [through_json(loader.state_dict())], []
    for batch in loader:
        epoch.append(batch)
        states.append(through_json(loader.state_dict()))
    states.append(through_json(loader.state_dict()))
    later = [list(loader) for _ in range(later_epochs)]
    assert len(epoch) > 2
    for step in steps or range(len(states)):
        resumed = loaded((remake or make)(), states[step])
        for expected in filter(None, [epoch[step:], *later]):
            assert_same(list(resumed), expected)


class Positional:
    """A sampler whose own state holds its place in the pass."""

    def __init__(self):
        self.round, self.position = 0, 0

    def __len__(self):
        return 10

    def __iter__(self):
        order = random.Random(self.round).sample(range(12), 10)
        while self.position < 10:
            self.position += 1
            yield order[self.position - 1]
        self.round, self.position = self.round + 1, 0

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)
