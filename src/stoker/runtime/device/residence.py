"""Keeps a dataset on the device for as long as it stays the same."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
import torch

from stoker.cache.allocator import DeclinedError
from stoker.runtime.device.resident import Held, HeldImages
from stoker.runtime.device.tenant import Stamps, Tenant


@dataclass
class DeviceCache:
    """What a device holds for one loader."""

    held: Held | None = None
    _identity: Hashable = None
    _stamps: Stamps = field(default_factory=lambda: np.zeros(0, np.uint64))
    # Why the upload of what has that identity and those stamps was given up.
    _setback: str = ""

    def size_for(self, tenant: Tenant, vet: Callable[[HeldImages], None]) -> int:
        """The bytes that are held, or would be. `vet` may decline too."""
        if tenant.identity() == self._identity:
            if self.held is None:
                raise DeclinedError(self._setback)
            return self.held.nbytes
        size, few = tenant.estimate()
        if few is not None:
            vet(few)
        return size

    def arrange(self, tenant: Tenant, vet: Callable[[HeldImages], None]) -> Held | None:
        """A pass that is still running keeps what it began with."""
        try:
            identity = tenant.identity()
            if identity == self._identity and self._is_unchanged(tenant):
                return self.held
            self.clear()
            size = self.size_for(tenant, vet)
            # Before the pixels are read, so that a change in between shows next time.
            stamps = tenant.stamps()
        except DeclinedError:
            self.clear()
            return None
        try:
            self.held = tenant.upload(size)
        except DeclinedError as reason:
            self._setback = str(reason)
        except torch.OutOfMemoryError:
            self._setback = "there was no room for it after all"
        self._identity, self._stamps = identity, stamps
        return self.held

    def clear(self) -> None:
        self.held = self._identity = None

    def _is_unchanged(self, tenant: Tenant) -> bool:
        return bool(self._stamps.all()) and np.array_equal(tenant.stamps(), self._stamps)
