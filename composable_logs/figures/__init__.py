"""Figures for a paper. They need matplotlib."""
