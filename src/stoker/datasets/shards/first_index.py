"""Whether an index that stoker 0.1.0 wrote says what a scan would say now.

That scan read only .cls, .json and .txt labels, took raw bytes for text, made a sample of each
unlabelled mask, and led a hard link to the last member of its target's name.
"""

import json

import numpy as np

from stoker.datasets.columns import unpacked
from stoker.datasets.shards.cells import is_plain_text
from stoker.datasets.shards.contents import Contents


def holds_today(contents: Contents) -> bool:
    """False if only a scan can tell."""
    # These labels come before any that the old scan passed over.
    labels = contents.columns.get(".cls") or contents.columns.get(".json")
    if labels is None or not labels.entries.all():
        return False
    if labels.name == ".cls" and not all(is_plain_text(json.loads(t)) for t in labels.texts() if t):
        return False
    has_links = (np.diff(contents.places[:, 0].astype(np.int64)) <= 0).any()
    # The others are extensions of files that belong to no image.
    has_remarks = any(not kind.startswith(".") for kind in contents.left_out)
    return not (has_links or has_remarks) and _have_keys_of_their_own(contents)


def _have_keys_of_their_own(contents: Contents) -> bool:
    keys = (name.rpartition("/") for name in unpacked(contents.names))
    hashes = np.fromiter((hash((folder, base.partition(".")[0])) for folder, _, base in keys), int)
    return bool(np.diff(np.sort(hashes)).all())
