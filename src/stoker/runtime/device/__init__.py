"""The device stage: batches cross as 8-bit levels, and are finished where they are used."""
