"""`loader.profile()`: where a loader's time goes, and what to change."""
