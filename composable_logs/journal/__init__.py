"""The journal: the one record of a run, which only grows and which every child follows."""
