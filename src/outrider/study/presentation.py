"""How experiments are presented: what a study file says of them, and the folder keeps."""

from pydantic import BaseModel

from outrider.core.settings import Checked

FORMAT = 1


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

    run: str
    task: str | None = None
    agent: str | None = None
    seeds: int = 0
    published: str | None = None


class Section(Presentation):
    swept: list[str] = []
    members: list[Listing] = []


class Manifest(BaseModel):
    format: int = FORMAT
    title: str = ""
    description: str = ""
    sections: list[Section] = []
