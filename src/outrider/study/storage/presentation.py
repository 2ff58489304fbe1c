"""How experiments are presented: what a study file says of them, and the folder keeps."""

from pydantic import BaseModel

from outrider.core.checks import Checked
from outrider.run.job import FORMAT
from outrider.run.progress import Goal

# The scores and the curves that a study can name, and what a report calls them.
MEASURES = {
    "aulc": "AULC",
    "final_return": "final return",
    "final_discounted_return": "final discounted return",
    "success_rate": "success rate",
    "best_return": "best policy's return",
    "episodes_played": "episodes evaluated",
    "final_train_return": "training return, while exploring",
    "coverage": "pair coverage (%)",
    "table_coverage": "table coverage (%)",
    "state_coverage": "state coverage (%)",
    "cumulative_reward": "cumulative training reward",
    "termination_rate": "share of episodes that terminate",
    "rooms": "rooms found",
    "episode_rooms": "rooms in an episode",
    "episodes": "training episodes",
    "steps": "steps taken",
    "first_reward_step": "step of first reward",
    "train_seconds": "seconds",
    "step_microseconds": "µs per step",
    "backups_per_step": "backups per step",
    "agent_bytes": "agent's bytes",
}
CURVES = {
    "eval_return": "Evaluation return",
    "eval_discounted_return": "Discounted evaluation return",
    "success_rate": "Evaluation episodes that succeed",
    "train_return": "Training return, while exploring (up to 100 episodes)",
    "cumulative_reward": "Cumulative training reward",
    "coverage": "Reachable pairs tried (%)",
    "table_coverage": "Pairs of the table tried (%)",
    "state_coverage": "Reachable states visited (%)",
    "termination_rate": "Evaluation episodes that terminate",
    "rooms": "Rooms found",
    "episode_rooms": "Rooms in an episode",
    "episode_length": "Training episode length",
    "bonus": "Bonus per step, before β",
    "novelty": "Bonus as a share of its peak",
}


class Threshold(Checked):
    """A level on a curve. The steps taken to reach it are a score, in which lower is better."""

    curve: str = "eval_return"
    value: float


class Claim(Checked):
    """A statement that the report checks. It gives `above`, `at_least`, `at_most` or `varies`."""

    text: str
    agents: list[str]
    tasks: list[str] = []
    """Labels of the tasks it is about; all of them if empty."""
    measure: str | None = None
    """A score, or a curve to average over `steps`. By default the experiment's measure."""
    steps: tuple[int, int] | None = None
    at: list[float] = []
    """The swept values it is about; all of them if empty."""
    above: list[str] = []
    """Agents that each of `agents` should beat."""
    at_least: float | None = None
    at_most: float | None = None
    varies: bool | None = None
    """Whether the score depends on the swept setting."""


class Presentation(Checked):
    title: str = ""
    description: str = ""
    measure: str | None = None
    """The score that agents are ranked by."""
    columns: list[str] = []
    """More scores for the tables."""
    claims: list[Claim] = []


class Listing(BaseModel):
    """A configuration's place in an experiment."""

    run: str = ""
    task: str | None = None
    agent: str | None = None
    seeds: int = 0
    published: str | None = None
    thresholds: dict[str, Threshold] = {}
    until: Goal | None = None
    budget: int = 0
    """The steps at which a seed ends if `until` has not stopped it."""


class Section(Presentation):
    swept: list[str] = []
    members: list[Listing] = []


class Manifest(BaseModel):
    format: int = FORMAT
    title: str = ""
    description: str = ""
    sections: list[Section] = []
