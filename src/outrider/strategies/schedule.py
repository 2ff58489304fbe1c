"""How exploring gives way to exploiting, as episodes begin to do well."""

from collections import deque

import numpy as np

from outrider.agents.settings import OnPolicySettings
from outrider.core.success import COSTLY, ENDED, PAID, SUCCEEDED, UNFINISHED
from outrider.core.tally import RECENT_EPISODES
from outrider.core.transitions import Rollout
from outrider.networks.state import Stateful

# The shares of recent episodes that must do well.
BARRIER_ENDS, EXPLORING_FIRST_ENDS = 0.1, 0.5


class Schedule(Stateful):
    saved = ("exploitable", "exploring_first", "did_well")

    def __init__(self, settings: OnPolicySettings):
        super().__init__()
        self.settings, self.exploitable = settings, False
        self.exploring_first = settings.decoupled and settings.explore_first
        """While it is, the explorer gets no extrinsic reward, since its errors in valuing mere
        costs would drown the bonus.
        """
        self.did_well: deque[bool] = deque(maxlen=RECENT_EPISODES)

    def update(self, rollout: Rollout) -> None:
        # An episode does well if it succeeds or, in a task that shows no success, has rewards to
        # learn from. One that merely ended its costs may have done so by dying.
        finished = rollout.outcomes[rollout.outcomes != UNFINISHED].tolist()
        self.did_well.extend(outcome in (SUCCEEDED, PAID, COSTLY) for outcome in finished)
        self.exploitable = self.exploitable or _has_an_aim(rollout)
        if self.exploitable and self.doing_well > EXPLORING_FIRST_ENDS:
            self.exploring_first = False

    @property
    def doing_well(self) -> float:
        return sum(self.did_well) / RECENT_EPISODES

    @property
    def barrier(self) -> float:
        """A bonus soon teaches a policy to shun the actions that seldom do anything, such as
        dropping a key, and the first reward may need just those. Later the barrier only costs.
        """
        return self.settings.barrier * max(0.0, 1 - self.doing_well / BARRIER_ENDS)

    @property
    def explorer_envs(self) -> int:
        """The exploiter acts in the rest, once it has something to aim for. If it never acted, it
        could drift away from a goal that it has learned, since no step would show its mistakes.
        """
        share = self.settings.exploit_share if self.settings.decoupled and self.exploitable else 0
        return self.settings.num_envs - int(share * self.settings.num_envs)


def _has_an_aim(rollout: Rollout) -> bool:
    """Whether it shows something to exploit: a reward, a success, an end to the costs or, where
    every step costs, a lower cost.
    """
    steps = rollout.transitions
    if steps.reward.max() > 0 or np.isin(rollout.outcomes, (SUCCEEDED, ENDED)).any():
        return True
    along_the_way = steps.reward[~steps.terminated]
    return bool(along_the_way.size and along_the_way.min() < along_the_way.max() < 0)
