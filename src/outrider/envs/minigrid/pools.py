"""EnvPool's rewrites of MiniGrid's tasks."""

from outrider.core.errors import UsageError
from outrider.envs.make import EnvSource
from outrider.envs.pools import EnvPoolEnvs, envpool_has
from outrider.envs.vector import VectorEnv, VectorSpec


def envpool_can_run(source: EnvSource) -> bool:
    if not source.name.startswith("MiniGrid-") or source.args or source.runs_user_code:
        return False
    if "MultiRoom" in source.name:
        raise UsageError(
            "EnvPool's MultiRoom walls off the goal in most layouts. Use backend=grid."
        )
    return envpool_has(source.name)


def envpool_envs(spec: VectorSpec) -> VectorEnv:
    return EnvPoolEnvs(spec.source.name, spec, {}, {})
