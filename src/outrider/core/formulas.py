"""Reading a combination of bonuses."""


def bonus_terms(bonus: str) -> list[list[str]]:
    """A bonus such as "a+b*c" as a sum of products: [["a"], ["b", "c"]]. "none" has no terms."""
    if bonus == "none":
        return []
    return [[name.strip() for name in term.split("*")] for term in bonus.split("+")]
