"""Building a manager from config. The only package that imports Hydra.

Importing it registers our resolver, for a program that is given a config and is no Hydra app.
"""

import hydra_plugins.composable_logs_plugin  # noqa: F401
