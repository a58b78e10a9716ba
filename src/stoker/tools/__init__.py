"""What users inspect a loader with. `import stoker` loads none of it."""
