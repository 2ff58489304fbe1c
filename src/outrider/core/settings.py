"""Every setting of a run. Resolved settings and a seed are a run's identity.

A field's default here is what a stored run means when its record lacks the field. So a new
field defaults to the behaviour that came before it, and the defaults that users get, which may
improve, are chosen in `outrider.study.config.defaults`.
"""

from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue

from outrider.core.checks import MAX_STEPS, Checked, Count, Fraction, Rate, Steps, Weight, Width

Mode = Literal["integrated", "decoupled", "decoupled-intrinsic"]
ImageEncoder = Literal["patches", "convolutions"]
MODES: tuple[str, ...] = get_args(Mode)


class Settings(Checked):
    """What every learner has."""

    env: str
    env_args: dict[str, JsonValue] = {}
    maze: str | None = None
    """The drawing, when `env` names a maze file."""
    env_code: str | None = None
    """A digest of the user's own environment, if it is one."""
    agent_code: str | None = None
    """A digest of the user's own bonus and encoder, if any."""
    learner: str
    bonus: str = "none"
    mode: Mode = "integrated"

    beta: Weight = 0.0
    """Weight of the bonus (the thesis's κ)."""
    gamma: Fraction = 0.99
    """Discount of extrinsic rewards, in learning and in `aulc`."""
    horizon: Steps = 1000
    """Steps after which an evaluation episode stops; DANCE divides the step number by it."""
    whole_episodes: bool = False
    """Whether evaluation plays on past `horizon`, until the task ends the episode."""
    eval_every: Steps = 1000
    """Steps between evaluations."""
    eval_episodes: Count = 1
    """Episodes averaged in each evaluation."""
    final_episodes: Count = 1
    """Episodes averaged for `final_return`."""

    @property
    def decoupled(self) -> bool:
        return self.mode != "integrated"

    @property
    def explorer_extrinsic_weight(self) -> float:
        """λ in the acting policy's reward, λ·r_e + β·r_i."""
        return 0.0 if self.mode == "decoupled-intrinsic" else 1.0


class TabularSettings(Settings):
    epsilon: Fraction = 0.0
    """Chance of a random action at the first step."""
    epsilon_decay: Fraction = 0.999
    """Factor applied to ε after each step."""
    epsilon_final: Fraction = 0.0
    """Floor under the decaying ε."""
    exploit_share: Fraction = 0.0
    """Share of training episodes in which the exploiter acts; 0.5 alternates."""


class DynaSettings(TabularSettings):
    lr: Rate = 0.2
    """Learning rate of the evaluated table."""
    explorer_lr: Rate = 1.0
    """Learning rate of the explorer's table, in the decoupled modes."""
    explorer_real_updates: bool = True
    """Whether the explorer's table learns from real steps as well as planned ones."""
    planning_steps: Annotated[int, Field(ge=0, le=2**20)] = 5
    """Simulated backups after each real step."""
    planning: Literal["all", "visited"] = "all"
    """The pairs that planning samples from."""
    untried_novelty: Weight = 1.0
    """The novelty bonus 1/√N at N = 0."""
    temperature: Weight = 0.0
    """Softmax temperature for acting; 0 acts greedily."""


class SweepSettings(TabularSettings):
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.999
    """Discount of extrinsic rewards, in learning and in `aulc`."""
    backups: Annotated[int, Field(ge=2, le=2**20)] = 64
    """Most backups of each table after a real step."""


class DeepSettings(Settings):
    num_envs: Annotated[int, Field(ge=1, le=4096)] = 1
    """Environments stepped side by side."""
    hidden: tuple[Width, ...] = Field((64, 64), min_length=1, max_length=16)
    """Widths of the hidden layers."""
    activation: Literal["relu", "tanh"] = "relu"
    """Of the hidden layers: relu or tanh."""
    image_encoder: ImageEncoder = "convolutions"
    """What reads large images: patches, which is lean, or DQN's convolutions."""
    frame_stack: Count = 1
    """Frames that an image stacks, oldest first. Patches read the newest, and its change."""
    last_kernel: Literal[3, 4] = 3
    """Size of the third convolution on large images; RND's policy has 4."""
    encoder: str | None = None
    """Your own encoder, as module:name. Called with the observation space, it returns a module."""
    precision: Literal["auto", "float32", "bfloat16"] = "float32"
    """Of image networks and dynamics models: float32, bfloat16, or auto by the hardware."""
    backend: Literal["gymnasium", "processes", "grid", "ale", "envpool"] = "gymnasium"
    """What steps the environments: gymnasium, processes (one each), grid, ale or envpool."""
    count_rooms: bool = False
    """Whether rooms are counted in Montezuma's Revenge and Pitfall; the ale back end cannot."""
    patience: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 0
    """Steps with no new large image or reward before a training episode is cut; 0 for never."""
    clip_rewards: bool = False
    """Whether learners see only the sign of each reward."""
    reward_free: bool = False
    """Whether learners see no extrinsic reward at all."""
    difficulty_key: str | None = None
    """A key of the environment's info whose value replaces DANCE's step number."""
    warmup: Annotated[int, Field(ge=0, le=MAX_STEPS)] = 0
    """Steps of random actions before learning starts."""
    lr: Rate = 1e-3
    """Adam's learning rate."""
    max_grad_norm: Weight = 0.0
    """Limit on the gradient's norm; 0 for none."""
    normalize: Literal["none", "rms", "returns", "recent"] = "none"
    """What the bonus is divided by: none, rms, returns or recent. See docs/bonuses.md."""
    bonus_options: dict[str, JsonValue] = {}
    """Arguments of the bonus, each set as `bonus_NAME`."""


class DQNSettings(DeepSettings):
    batch_size: Count = 32
    """Transitions in each gradient step."""
    train_every: Count = 4
    """Steps between gradient steps."""
    target_every: Steps = 500
    """Steps between copies to the target network."""
    replay_size: Annotated[int, Field(ge=1, le=10**9)] = 100_000
    """Observations kept in replay."""
    n_step: Annotated[int, Field(ge=1, le=64)] = 1
    """Rewards summed before bootstrapping."""
    double_q: bool = True
    """Whether the online network picks the action that the target network values."""
    epsilon: Fraction = 1.0
    """Chance of a random action when learning starts."""
    epsilon_final: Fraction = 0.1
    """Chance of a random action after `epsilon_steps`."""
    epsilon_steps: Steps = 10_000
    """Steps over which ε falls linearly."""


class PPOSettings(DeepSettings):
    rollout: Annotated[int, Field(ge=1, le=2**16)] = 128
    """Steps in each environment between updates."""
    batch_size: Count = 256
    """Transitions in each gradient step."""
    epochs: Annotated[int, Field(ge=1, le=1000)] = 4
    """Passes over each rollout."""
    clip: Rate = 0.2
    """How far the probability ratio may move."""
    gae_lambda: Fraction = 0.95
    """λ of the advantage estimate."""
    entropy: Weight = 0.01
    """Weight of the entropy bonus."""
    barrier: Weight = 0.0
    """Weight of a log-barrier that keeps every action in use until episodes begin to succeed."""
    overshoot: Weight = 0.0
    """Weight of the squared distance by which a Gaussian's mean passes the action's bounds."""
    exploiter_kl: Weight = 0.1
    """Weight of a decoupled exploiter's divergence from the explorer, in place of entropy."""
    exploit_share: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Share of the environments in which a decoupled exploiter acts, rounded down."""
    explore_first: bool = False
    """Whether a decoupled explorer ignores extrinsic rewards until most episodes succeed."""
    value_weight: Weight = 0.5
    """Weight of each value's squared error."""
    rescale_values: bool = True
    """Whether values are learned in units of their running scale (PopArt)."""
    normalize_advantages: bool = True
    """Whether each rollout's advantages are standardised."""
    advantage_scale: Weight = 1.0
    """Factor on the advantages; RND's 2·A_E + A_I is 2 with beta = 0.5."""
    adam_eps: Rate = 1e-5
    """Adam's ε."""
    intrinsic_gamma: Fraction = 0.99
    """Discount of the bonus."""
    intrinsic_episodic: bool = False
    """Whether the bonus's return stops at the end of an episode that was not won."""
    timeout_is_terminal: bool = False
    """Whether a time limit ends the return, as in RND, instead of bootstrapping."""
    shared_trunk: bool = False
    """Whether the policy and the values share their hidden layers."""
    residual_heads: bool = False
    """Whether the policy and the values each have a residual block, as in RND."""
    recurrent: bool = False
    """Whether a GRU follows the hidden layers."""
    sequence_length: Count = 16
    """Steps that a recurrent policy's gradient goes back; its common divisor with rollout."""
    sil: bool = False
    """Whether the acting policy also learns by self-imitation."""
    exploiter_sil: bool = False
    """Whether a decoupled exploiter does."""
    sil_updates: Count = 10
    """Gradient steps of self-imitation after each rollout."""
    sil_size: Count = 50_000
    """Steps kept for self-imitation."""
    eval_greedy: bool = False
    """Whether evaluation takes the likeliest action instead of sampling."""


LEARNERS: dict[str, type[Settings]] = {
    "dyna": DynaSettings,
    "sweep": SweepSettings,
    "dqn": DQNSettings,
    "ppo": PPOSettings,
}

# Fields that have options of their own, or are derived.
NOT_SETTABLE = {"env", "env_args", "maze", "learner", "bonus", "mode", "bonus_options"}
NOT_SETTABLE |= {"env_code", "agent_code"}


def settable(learner: str) -> list[str]:
    return [name for name in LEARNERS[learner].model_fields if name not in NOT_SETTABLE]


def bonus_terms(bonus: str) -> list[list[str]]:
    """A bonus such as "a+b*c" as a sum of products: [["a"], ["b", "c"]]. "none" has no terms."""
    if bonus == "none":
        return []
    return [[name.strip() for name in term.split("*")] for term in bonus.split("+")]
