"""Stored pixels and seek points: their files, their names and the room that they may take."""
