"""What a Stable-Baselines3 training needs to go on, and `model.save` leaves out.

That is the statistics of `VecNormalize`, and the counters and results of SB3's own callbacks.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from stable_baselines3.common import callbacks as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from composable_logs.core.errors import warn

#: The model's attribute: a `LiveState` during `learn`, and a `State` after `load`.
ATTRIBUTE = "_composable_logs_state"
State: TypeAlias = dict[str, Any]

_EVALUATIONS = [f"evaluations_{name}" for name in ("timesteps", "results", "length", "successes")]
_FIELDS: dict[type, list[str]] = {
    sb3.EvalCallback: ["best_mean_reward", "last_mean_reward", *_EVALUATIONS],
    sb3.StopTrainingOnNoModelImprovement: ["last_best_mean_reward", "no_improvement_evals"],
    sb3.StopTrainingOnMaxEpisodes: ["n_episodes"],
    sb3.EveryNTimesteps: ["last_time_trigger"],
    sb3.CheckpointCallback: [],
}


class LiveState:
    """An attribute of the model that is pickled as a dict of the training's state at that moment.

    So it is in every `model.save`, also in those of `EvalCallback` and `CheckpointCallback`.
    """

    __slots__ = ("_callback", "_run")

    def __init__(self, callback: sb3.BaseCallback, run: str) -> None:
        self._callback, self._run = callback, run

    def __reduce__(self) -> tuple[Callable[..., State], tuple[State]]:
        model = self._callback.model
        callbacks = {name: _state_of(one) for name, one in _named(self._callback)}
        for name, one in _named(self._callback):
            if one.num_timesteps < model.num_timesteps and one in _each_step(self._callback):
                callbacks[name]["n_calls"] += 1  # an earlier callback of this step is saving
        statistics = [
            {name: vars(env)[name] for name in ("obs_rms", "ret_rms") if name in vars(env)}
            for env in _normalizers(model.get_env())
        ]
        return dict, ({"run": self._run, "callbacks": callbacks, "statistics": statistics},)


def restore_callbacks(root: sb3.BaseCallback, state: State) -> None:
    for name, callback in _named(root):
        vars(callback).update(state["callbacks"].get(name, {}))


def saves_best_models(root: sb3.BaseCallback) -> bool:
    return any(_best_models(root))


def defend_best_models(root: sb3.BaseCallback, run: str) -> None:
    """Have each `EvalCallback` compare with the `best_model.zip` that this run has left.

    That may be newer than the checkpoint. With no such file, the next evaluation writes one.
    """
    for name, callback, path in _best_models(root):
        try:
            data = load_from_zip_file(path, device="cpu")[0] or {}
        except (FileNotFoundError, ValueError):  # the second, if a kill has cut it short
            callback.best_mean_reward = -np.inf
            continue
        state = data.get(ATTRIBUTE)
        if state and state["run"] == run and name in state["callbacks"]:
            callback.best_mean_reward = state["callbacks"][name]["last_mean_reward"]


def _best_models(root: sb3.BaseCallback) -> Iterator[tuple[str, sb3.EvalCallback, Path]]:
    """Each `EvalCallback` that saves its best model, with its name and that file."""
    for name, callback in _named(root):
        if isinstance(callback, sb3.EvalCallback) and callback.best_model_save_path is not None:
            yield name, callback, Path(callback.best_model_save_path, "best_model.zip")


def restore_statistics(env: VecEnv | None, state: State) -> None:
    saved, normalizers = state["statistics"], list(_normalizers(env))
    if len(saved) > len(normalizers):
        warn(
            "the model was trained behind a VecNormalize, and its environment now has none. Wrap "
            "it in one before load(), and it gets the saved statistics"
        )
    for normalizer, statistics in zip(normalizers, saved, strict=False):
        vars(normalizer).update(statistics)


def observe_again(model: BaseAlgorithm) -> None:
    """`learn` has scaled its first observation before the statistics were restored."""
    env = model.get_env()
    normalizers = [one for one in _normalizers(env) if "old_obs" in vars(one)]
    if env is None or not normalizers:  # as after `load(force_reset=False)`
        return
    if normalizers == [env]:
        model._last_obs = normalizers[0].normalize_obs(normalizers[0].get_original_obs())
    else:  # other wrappers have worked on it since
        model._last_obs = env.reset()  # type: ignore[assignment]
        model._last_original_obs = normalizers[0].get_original_obs()


def _normalizers(env: VecEnv | None) -> Iterator[VecNormalize]:
    while isinstance(env, VecEnvWrapper):
        if isinstance(env, VecNormalize):
            yield env
        env = env.venv


def _state_of(callback: sb3.BaseCallback) -> dict[str, Any]:
    names = (name for kind, own in _FIELDS.items() if isinstance(callback, kind) for name in own)
    return {name: getattr(callback, name) for name in ("n_calls", *names)}


def _named(root: sb3.BaseCallback) -> Iterator[tuple[str, sb3.BaseCallback]]:
    """The callbacks with a state, under names that hold when others are added or taken away."""
    seen: Counter[str] = Counter()
    for callback in _all(root):
        if isinstance(callback, tuple(_FIELDS)):
            seen[kind := type(callback).__name__] += 1
            yield f"{kind} {seen[kind]}", callback


def _each_step(callback: sb3.BaseCallback) -> list[sb3.BaseCallback]:
    if isinstance(callback, sb3.CallbackList):
        return [one for inner in callback.callbacks for one in _each_step(inner)]
    return [callback]


def _all(root: sb3.BaseCallback) -> Iterator[sb3.BaseCallback]:
    for callback in _each_step(root):
        yield callback
        if isinstance(callback, sb3.EventCallback):
            for inner in (callback.callback, getattr(callback, "callback_on_new_best", None)):
                yield from _all(inner) if inner else ()
