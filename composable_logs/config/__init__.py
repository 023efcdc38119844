"""Building a manager from config. The only package that imports Hydra."""
