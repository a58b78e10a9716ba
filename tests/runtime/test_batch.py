"""What travels with a batch from stage to stage stays with that batch."""

import pytest
from torch.utils import data

import stoker
from stoker.order.state import State
from stoker.runtime.batch import Batch
from stoker.runtime.numbering import NumberedSource
from tests.runtime.calling import Calling


def press_ctrl_c():
    raise KeyboardInterrupt


class Interrupting:
    """Unpickling it is as if Ctrl-C came while the loader opens a worker's result."""

    def __reduce__(self):
        return press_ctrl_c, ()


def interrupt_at_two(item):
    return Interrupting() if item == 2 else item


@pytest.mark.parametrize(
    "dataset", [Calling(interrupt_at_two, 8), stoker.Stream(range(8), transform=interrupt_at_two)]
)
def test_ctrl_c_while_a_workers_batch_is_opened_does_not_shift_the_later_ones(dataset):
    loader = stoker.DataLoader(dataset, 2, num_workers=1, collate_fn=list, seed=0)
    batches = iter(loader)
    assert next(batches) == [0, 1]
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    assert next(batches) == [4, 5]
    resumed = stoker.DataLoader(dataset, 2, collate_fn=list, seed=0)
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == [[6, 7]]


class FailingTwice(data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        try:
            raise KeyError("the first failure")
        except KeyError:
            raise ValueError("the second failure")  # noqa: B904


def test_an_error_keeps_its_own_context_in_a_loop_that_is_handling_another():
    try:
        raise MemoryError
    except MemoryError:
        with pytest.raises(ValueError, match="the second failure") as caught:
            next(iter(stoker.DataLoader(FailingTwice())))
    assert isinstance(caught.value.__context__, KeyError)


class TwoReaders:
    made = 0

    def take(self):
        self.made += 1
        return Batch(self.made, reports=[(self.made % 2, b"%d" % self.made)])


def test_a_resumed_iterable_keeps_one_report_a_worker_of_the_batches_that_it_drops():
    batch = NumberedSource(TwoReaders(), State(batches=100), 0, needs_seed=False).take()
    assert batch.value == 101
    assert list(batch.reports) == [(0, b"100"), (1, b"101")]
