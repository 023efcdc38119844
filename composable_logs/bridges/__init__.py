"""Trainers' interfaces that a manager speaks by itself, with no import of the trainer."""
