"""Finding the stored run that a command continues, whatever the defaults have become since."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from outrider.agents.settings import DeepSettings
from outrider.core.errors import UsageError
from outrider.run.settings import OF_EVALUATION
from outrider.study.config import feasibility
from outrider.study.config.resolve import AXES, Asked, Config
from outrider.study.storage import migration
from outrider.study.storage.stored_run import DIGESTS, StoredRun, flat_settings

# These say which environment and code a run used, so no default ever supplies them.
IDENTITY = ("env", "env_args", "maze", *DIGESTS)


def resume(
    resolve: Callable[..., Config], axes: dict[str, Any], runs: Iterable[StoredRun]
) -> Config:
    """The configuration of the run that this command continues, or else a new one.

    `axes` has the command's learner, bonus and mode, with None for those that it leaves out, and
    `resolve` takes them as keywords. A command continues a run if it gives everything that was
    chosen for that run, and every value that it gives is the stored one.
    """
    matches = list(_matches(resolve, axes, runs))
    if not matches:
        return _evaluated_anew(resolve, axes, runs) or resolve(**axes)
    _, run, config = min(matches, key=lambda match: match[0])
    if isinstance(stored := run.settings_for(config), DeepSettings):
        feasibility.check_deep(stored, config.source, config.task, config.steps)
    today = config.settings
    if None in axes.values():
        # The command's settings may not exist for today's default learner or bonus.
        with suppress(UsageError):
            bare = resolve(**axes, given={}).settings
            today = today.model_copy(update={axis: getattr(bare, axis) for axis in AXES})
            today = resolve(**axes).settings
    return replace(config, settings=stored, continues=run.folder, todays_settings=today)


def _evaluated_anew(
    resolve: Callable[..., Config], axes: dict[str, Any], runs: Iterable[StoredRun]
) -> Config | None:
    """A command that changes only how a run is evaluated gets a folder of its own, so that no
    result is overwritten, but starts from that run's checkpoints.
    """
    matches = _matches(resolve, axes, [run for run in runs if run.checkpointed()], OF_EVALUATION)
    usable = [(run, config) for _, run, config in matches if run.furthest() <= config.steps]
    if not usable:
        return None
    run, config = max(usable, key=lambda match: match[0].furthest())
    evaluation = config.settings.model_dump(include=OF_EVALUATION)
    settings = run.settings_for(config).model_copy(update=evaluation)
    return replace(config, settings=settings, inherits=run.folder)


def _matches(
    resolve: Callable[..., Config],
    axes: dict[str, Any],
    runs: Iterable[StoredRun],
    ignored: Collection[str] = (),
) -> Iterator[tuple[tuple, StoredRun, Config]]:
    """Each run that the command could continue, after a rank in which lower is better."""
    left_out = {axis for axis in AXES if axes[axis] is None}
    groups: dict[tuple, list[StoredRun]] = {}
    for run in runs:
        if _could_have_defaults_for(run, left_out):
            stored = {axis: getattr(run.settings, axis) for axis in left_out}
            groups.setdefault(tuple(stored.items()), []).append(run)
    for stored_axes, group in groups.items():
        try:
            config = resolve(**axes | dict(stored_axes))
        except UsageError:
            continue  # The command makes no sense for that learner, bonus or mode.
        asked = Asked(preset=config.asked.preset, given=config.asked.given - left_out)
        config, wanted = replace(config, asked=asked), flat_settings(config.settings)
        for run in group:
            if not _has_given_values(run, config, wanted, ignored) or not run.suits_budget(config):
                continue
            for earlier in run.asked or migration.infer_asked(run, config):
                if earlier._replace(given=earlier.given.difference(ignored)).is_within(asked):
                    rank = (
                        len(asked.given - earlier.given),
                        migration.age(run),
                        run.first_steps != config.steps,
                        sum(wanted.get(name) != value for name, value in run.flat.items()),
                    )
                    yield rank, run, config


def _could_have_defaults_for(run: StoredRun, axes: set[str]) -> bool:
    if any(":" in getattr(run.settings, axis) for axis in axes):
        return False  # A stored name is never imported.
    return not run.asked or any(not earlier.given & axes for earlier in run.asked)


def _has_given_values(
    run: StoredRun, config: Config, wanted: dict[str, Any], ignored: Collection[str]
) -> bool:
    if any(getattr(run.settings, name) != getattr(config.settings, name) for name in IDENTITY):
        return False
    compared = config.asked.given.difference(config.fitted & run.fitted, ignored)
    return all(run.flat.get(name) == wanted[name] for name in compared)
