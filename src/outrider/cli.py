"""The command line. Each command imports what it needs, so that `--help` stays instant."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

import outrider
from outrider.core.errors import RunError, UsageError
from outrider.core.garbage import collect_seldom
from outrider.core.watchdog import start_watchdog

app = typer.Typer(
    help="Exploration for reinforcement learning: any learner, any bonus, integrated or decoupled.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Steps = Annotated[str | None, Option(metavar="N", help="Steps for each seed, such as 500k or 1e6.")]
Workers = Annotated[int | None, Option(metavar="N", help="Runs at a time. Default: all cores.")]
Device = Annotated[str, Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="The run folder; one that exists is continued.")
]
EnvArgs = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="An argument of the environment.")
]
Folder = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
Greedy = Annotated[bool, Option("--greedy", help="Take the likeliest action.")]
Best = Annotated[bool, Option("--best", help="Take the best policy instead of the last.")]
Seed = Annotated[int | None, Option(metavar="S", help="Which seed. Default: the first.")]
Pick = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Which configuration, by a column of summary.csv."),
]
Own = Annotated[str | None, Option(metavar="MODULE:NAME", help="Your own class, named again.")]


def command(name: str) -> Callable[[Callable[..., None]], Any]:
    """Register a command whose expected failures end in one message and an exit status."""

    def register(function: Callable[..., None]) -> Any:
        @functools.wraps(function)
        def run(**arguments: Any) -> None:
            try:
                function(**arguments)
            except UsageError as error:
                _fail(f"Error: {error}", 2)
            except RunError as error:
                _fail(f"Error: {error}", 1)
            except BrokenPipeError:
                raise
            except OSError as error:
                _fail(f"Error: {error}. What was stored is intact; the same command continues.", 1)
            except KeyboardInterrupt:
                _fail("Stopped. The same command continues from here.", 130)

        return app.command(name)(run)

    return register


def _fail(message: str, status: int) -> NoReturn:
    print(message, file=sys.stderr)
    raise typer.Exit(status)


def _pairs(option: str, texts: list[str] | None) -> dict[str, Any]:
    pairs = {}
    for text in texts or []:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise UsageError(f"{option} takes KEY=VALUE, not {text!r}.")
        if key in ("env_code", "agent_code"):
            value = repr(value)  # A digest such as 12e345678901 would be read as a number.
        try:
            spelled = {"true": "True", "false": "False", "null": "None"}.get(value.lower(), value)
            pairs[key] = ast.literal_eval(spelled)
        except ValueError, SyntaxError, TypeError:
            pairs[key] = value
    return pairs


@command("train")
def train(
    env: Annotated[str, Option("--env", metavar="ENV", help="A Gymnasium id or a maze file.")],
    learner: Annotated[str | None, Option(metavar="L", help="See `outrider list`.")] = None,
    bonus: Annotated[str | None, Option(metavar="B", help="A name, or a+b, or a*b.")] = None,
    mode: Annotated[
        str | None, Option(metavar="M", help="integrated, decoupled or decoupled-intrinsic.")
    ] = None,
    preset: Annotated[str | None, Option(metavar="P", help="A paper's settings.")] = None,
    steps: Steps = None,
    until: Annotated[
        str | None, Option(metavar="GOAL", help="Stop at return=X or at success=P.")
    ] = None,
    init: Annotated[
        Path | None, Option(metavar="DIR", help="Start from this run folder's policy.")
    ] = None,
    demos: Annotated[
        str | None, Option(metavar="ID|DIR", help="Learn from this Minari dataset first.")
    ] = None,
    seeds: Annotated[int, Option(metavar="COUNT", help="How many seeds to run.")] = 1,
    seed: Annotated[int, Option(metavar="FIRST", help="The first seed.")] = 0,
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting; see `outrider list settings`."),
    ] = None,
    env_arg: EnvArgs = None,
    workers: Workers = None,
    device: Device = "auto",
    out: Out = None,
) -> None:
    """Train one agent. What you leave out is chosen from the environment's spaces."""
    settings = _pairs("--set", set_)
    for key in settings.keys() & inspect.signature(outrider.train).parameters.keys():
        raise UsageError(f"{key!r} is not a setting. See `outrider train --help` for the options.")
    outrider.train(
        env,
        learner,
        bonus,
        mode,
        preset=preset,
        steps=steps,
        until=until,
        init=init,
        demos=demos,
        seeds=seeds,
        seed=seed,
        env_args=_pairs("--env-arg", env_arg),
        workers=workers,
        device=device,
        out=out,
        **settings,
    )


@command("study")
def study(
    name: Annotated[str, Argument(metavar="NAME|FILE.toml", help="See `outrider list studies`.")],
    steps: Steps = None,
    seeds: Annotated[int | None, Option(metavar="COUNT", help="Seeds for each agent.")] = None,
    workers: Workers = None,
    device: Device = "auto",
    out: Out = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs and what is done; run nothing.")
    ] = False,
    show: Annotated[
        bool, Option("--show", help="Print the study's file, to copy and edit.")
    ] = False,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    cpus_per_run: Annotated[
        int | None, Option(metavar="N", help="Threads of each deep run.")
    ] = None,
    gpus_per_run: Annotated[
        float, Option(metavar="SHARE", help="What a run on a GPU asks Ray for.")
    ] = 1.0,
) -> None:
    """Run a grid of environments, agents, settings and seeds."""
    if show:
        from outrider.study.builtin import study_text

        # TOML is UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(study_text(name)[0].encode())
        return
    outrider.run_study(
        name,
        steps=steps,
        seeds=seeds,
        workers=workers,
        device=device,
        out=out,
        dry_run=dry_run,
        ray=ray,
        cpus_per_run=cpus_per_run,
        gpus_per_run=gpus_per_run,
    )


@command("report")
def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="Where to write the page.")] = None,
    export: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to put figures, and tables as CSV and LaTeX."),
    ] = None,
    format_: Annotated[
        str, Option("--format", metavar="pdf|svg", help="Of exported figures.")
    ] = "pdf",
) -> None:
    """Write the report of a run folder, or compare several."""
    print(f"Report: {outrider.make_report(*folders, out=out, export=export, format=format_)}")
    if export:
        print(f"Figures and tables: {export}")


@command("eval")
def evaluate(
    folder: Folder,
    episodes: Annotated[int, Option(metavar="N", help="How many episodes to play.")] = 10,
    video: Annotated[
        Path | None, Option(metavar="FILE", help="An .mp4 or .gif of the best episode.")
    ] = None,
    best: Best = False,
    greedy: Greedy = False,
    seed: Seed = None,
    pick: Pick = None,
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help="Your own environment, named again.")
    ] = None,
    env_arg: EnvArgs = None,
    learner: Own = None,
    encoder: Own = None,
) -> None:
    """Play a stored policy, and optionally record it."""
    from outrider.study.statistics import mean_interval

    played = outrider.evaluate(
        folder,
        episodes,
        video,
        env=env,
        env_args=_pairs("--env-arg", env_arg),
        seed=seed,
        best=best,
        greedy=greedy,
        learner=learner,
        encoder=encoder,
        which=_pairs("--pick", pick),
    )
    print(f"Means over {episodes} episodes of one seed, with 95% intervals")
    for name, values in played.items():
        print(f"  {name}: {mean_interval(values.to_numpy())}")
    if video:
        print(f"Video of the best episode, with a return of {played['return'].max():g}: {video}")


@command("export")
def export(
    folder: Folder,
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="Where to write the model.")],
    best: Best = False,
    greedy: Greedy = False,
    seed: Seed = None,
    pick: Pick = None,
    learner: Own = None,
    encoder: Own = None,
) -> None:
    """Write a stored policy as an ONNX model, with its preprocessing inside."""
    chosen = {"best": best, "greedy": greedy, "seed": seed, "which": _pairs("--pick", pick)}
    print(f"Model: {outrider.export(folder, file, learner=learner, encoder=encoder, **chosen)}")


@command("list")
def list_names(
    topic: Annotated[
        str | None, Argument(help="learners, bonuses, modes, presets, envs, studies or settings.")
    ] = None,
) -> None:
    """List the names to choose from."""
    from outrider.listing import show_listing

    show_listing(topic)


def main() -> None:
    collect_seldom()
    start_watchdog()
    # As `python -m` does, so that module:Id-v0 and module:MyBonus find the user's own files.
    sys.path.append(str(Path.cwd()))
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    app(prog_name="outrider")
