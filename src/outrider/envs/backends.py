"""The choice among the back ends."""

from outrider.core.errors import UsageError
from outrider.envs.atari import game as atari
from outrider.envs.gymnasium_envs import InLineEnvs
from outrider.envs.make import EnvSource
from outrider.envs.minigrid import compiled
from outrider.envs.normalisers import NO_NORMALISERS, Normalisers
from outrider.envs.pools import AleEnvs, EnvPoolEnvs, envpool_has
from outrider.envs.processes import ProcessEnvs
from outrider.envs.vector import VectorEnv

# The back ends that step in the caller's thread.
IN_LINE = ("gymnasium", "grid")


def has_rooms(source: EnvSource) -> bool:
    return source.game is not None and source.game.name in atari.ROOM_BYTES


def fastest_backend(source: EnvSource, must_count_rooms: bool = False) -> str:
    """Never EnvPool. Its MiniGrid tasks are rewrites, not all of them faithful, and it begins
    every Atari episode one frame later than the protocol does.
    """
    if compiled.can_run(source):
        return "grid"
    fits = source.game and source.game.fits_a_pool
    return "ale" if fits and not must_count_rooms else "gymnasium"


def check_backend(backend: str, source: EnvSource, counted: bool) -> None:
    if backend == "envpool" and "MultiRoom" in source.name:
        raise UsageError(
            "EnvPool's MultiRoom walls off the goal in most layouts. Use backend=grid."
        )
    atari_fits = source.game and source.game.fits_a_pool
    if (
        (backend == "ale" and not atari_fits)
        or (backend == "grid" and not compiled.can_run(source))
        or (backend == "envpool" and not envpool_has(source))
        # Coverage, and the clock of a world that changes, need the environments at hand.
        or (backend == "processes" and counted)
    ):
        raise UsageError(
            f"The back end {backend!r} cannot run {source.name} with these arguments. "
            "Use backend=gymnasium."
        )


def make_envs(
    backend: str,
    source: EnvSource,
    num_envs: int,
    threads: int,
    counted: bool = False,
    normalisers: Normalisers = NO_NORMALISERS,
) -> VectorEnv:
    if backend == "grid":
        return compiled.GridEnvs(source, num_envs)
    if backend == "envpool":
        return EnvPoolEnvs(source, num_envs, threads)
    if backend == "ale" and source.game:
        return AleEnvs(source.game, num_envs, threads)
    if backend == "processes":
        return ProcessEnvs(source, num_envs, normalisers)
    return InLineEnvs(source, num_envs, normalisers, counted)
