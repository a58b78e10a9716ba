"""Worker processes, and the way their batches come back."""
