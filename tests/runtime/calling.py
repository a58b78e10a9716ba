from torch.utils import data


class Calling(data.Dataset):
    """Each sample is what `function` returns for its index."""

    def __init__(self, function, length=12):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.function(index)
