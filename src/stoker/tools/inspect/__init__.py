"""Looking inside samples, batches and datasets, for show, profile and the doctor.

`fields` flattens a batch of any structure. `batch` tells which fields are images, masks and labels,
and `sample` gives those of one sample as plain values. A dataset's inner datasets and transforms,
its normalisation and its class names are found here too.
"""
