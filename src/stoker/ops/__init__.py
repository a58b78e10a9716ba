"""One frozen class per operation: its draws, its effect on sizes and its primitives."""
