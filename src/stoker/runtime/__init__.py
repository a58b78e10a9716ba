"""A pass: its executor, its workers, the self-check, and the delivery of its batches."""
