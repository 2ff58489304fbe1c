"""Exploration bonuses for deep learners, one file per method. Importing this loads no PyTorch."""

# name → (class, description)
BONUSES: dict[str, tuple[str, str]] = {
    "dance": ("dance:Dance", "Novelty that settles at how late a state is reached"),
    "rnd": ("rnd:RND", "Error in predicting a frozen random network"),
}
