"""The `mcaurora` command. JAX is imported only once the arguments have been read, so help is instant."""

import argparse
import re
import secrets
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, get_args

from rich.console import Console

from mcaurora_jax.errors import BadInput, as_bad_input, suggestion
from mcaurora_jax.experiment.folder import CHECKPOINT, RECORD, SUMMARY, RunFolder
from mcaurora_jax.experiment.presets import PAPER_PRESETS, PRESETS, source_settings
from mcaurora_jax.experiment.settings import CHANGEABLE, Settings, Shape, as_typed
from mcaurora_jax.experiment.sweep import plan
from mcaurora_jax.report.tables import presets_table
from mcaurora_jax.study_commands import add_study_commands
from mcaurora_jax.viewing_commands import add_viewing_commands


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, or 2 after an error, or 130 if a run was stopped."""
    started = time.monotonic()
    try:
        with as_bad_input():
            arguments = _parse(argv)
            if "action" in arguments:
                arguments.action(arguments)
                return 0
            if arguments.command == "presets":
                Console().print(presets_table(PRESETS, PAPER_PRESETS))
                return 0
        if arguments.command == "sweep":
            _sweep(arguments)
            return 0
        with as_bad_input():
            settings, folder, saved = _settings_and_folder(arguments)
        if folder.holds(SUMMARY) and settings == saved:
            print(f"{folder.path} is finished; its results are in {SUMMARY}. --evaluations extends it")
            return 0
        return _search(settings, saved, folder.path, arguments, started)
    except (BadInput, OSError) as error:
        print(f"mcaurora: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


def _settings_and_folder(arguments: argparse.Namespace) -> tuple[Settings, RunFolder, Settings | None]:
    """The last are the settings that the folder holds already."""
    if arguments.command == "resume":
        folder, typed = RunFolder(arguments.folder), _typed_settings(arguments)
        saved = folder.read_settings()
        fixed = saved.changed({name: value for name, value in typed.items() if name not in CHANGEABLE})
        if difference := saved.first_difference(fixed):
            raise ValueError(f"{folder.path} has {difference}; to change that, start a new run")
        if saved.changed(typed) != saved and folder.holds(SUMMARY) and not folder.holds(CHECKPOINT):
            raise ValueError(f"{folder.path} cannot be extended: it has no {CHECKPOINT}")
        return saved.changed(typed), folder, saved
    settings = source_settings(arguments.source).changed(_typed_settings(arguments))
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    fresh = Path("runs", f"{Path(arguments.source).stem}-seed{settings.seed}-{stamp}")
    folder = RunFolder(arguments.out or fresh)
    folder.check_unused()
    return settings, folder, None


def _search(
    settings: Settings, saved: Settings | None, path: Path, arguments: argparse.Namespace, started: float
) -> int:
    import jax

    from mcaurora_jax.experiment import devices
    from mcaurora_jax.experiment.assembly import assemble
    from mcaurora_jax.launch import Ending, carry_out

    devices.configure()
    with as_bad_input():
        cluster = arguments.coordinator, arguments.processes, arguments.process_id
        if arguments.distributed or cluster != (None, None, None):
            devices.join_cluster(*cluster)
        algo = assemble(settings)  # A task may start JAX, after which no cluster can be joined.
    folder = RunFolder(path, writable=jax.process_index() == 0)
    return 130 if carry_out(algo, settings, folder, started, saved) == Ending.STOPPED else 0


def _sweep(arguments: argparse.Namespace) -> None:
    seeds = [seed for span in arguments.seeds for seed in span]
    if arguments.list:
        with as_bad_input():
            jobs = plan(arguments.sources, seeds, arguments.out, _typed_settings(arguments))
        for index, (_, folder) in enumerate(jobs):
            state = "finished" if folder.holds(SUMMARY) else "started" if folder.holds(RECORD) else "new"
            print(f"{index:4} {state:8} {folder.path}")
        return

    from mcaurora_jax.experiment import devices
    from mcaurora_jax.launch import sweep

    devices.configure()
    sweep(arguments.sources, seeds, arguments.out, arguments.index, **_typed_settings(arguments))


def _typed_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in asdict(Settings())}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="mcaurora", description="Quality-diversity search with learned descriptors.")
    parser.add_argument("--version", action="version", version=version("mcaurora_jax"))
    commands = parser.add_subparsers(dest="command", title="commands")

    run = commands.add_parser(
        "run", help="start a run", usage="mcaurora run [PRESET or FILE.toml] [options]", allow_abbrev=False
    )
    run.add_argument(
        "source", nargs="?", default="default", metavar="PRESET or FILE.toml", help="see `presets`"
    )
    run.add_argument("--out", type=Path, metavar="DIR", help="folder for the results (a new one in runs/)")
    flags = {"run": ["--out", *_add_settings(run), *_add_cluster(run)]}

    resume = commands.add_parser("resume", help="continue a run from its checkpoint", allow_abbrev=False)
    resume.add_argument("folder", type=Path, metavar="DIR", help="the run's folder")
    flags["resume"] = [*_add_settings(resume, shown=CHANGEABLE), *_add_cluster(resume)]

    flags["sweep"] = _add_sweep(commands)
    add_viewing_commands(commands)
    add_study_commands(commands)
    commands.add_parser("presets", help="list the presets")

    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        hint = suggestion(unknown[0].partition("=")[0], flags.get(arguments.command, []))
        parser.error(f"unknown argument {unknown[0]!r}{hint}")
    if arguments.command is None:
        parser.print_help()
        parser.exit()
    return arguments


def _add_sweep(commands: Any) -> list[str]:
    usage = "mcaurora sweep PRESET or FILE.toml ... --seeds N ... --out DIR [options]"
    sweep = commands.add_parser(
        "sweep", help="run presets with several seeds", usage=usage, allow_abbrev=False
    )
    add = sweep.add_argument
    add("sources", nargs="+", metavar="PRESET or FILE.toml", help="see `presets`")
    actions = (
        add("--seeds", type=_seeds, nargs="+", required=True, metavar="N", help="such as 0 1 2, or 0-19"),
        add("--out", type=Path, required=True, metavar="DIR", help="each run goes into DIR/NAME/seedN"),
        add("--index", type=int, metavar="N", help="do only this run, counted from 0, as in a job array"),
        add("--list", action="store_true", help="show each run's index, state and folder, and run nothing"),
    )
    return [*(action.option_strings[0] for action in actions), *_add_settings(sweep, without="seed")]


def _add_settings(
    parser: argparse.ArgumentParser, without: str | None = None, shown: Sequence[str] | None = None
) -> list[str]:
    """Give each setting a flag, which appears among the parsed arguments only if it was typed."""
    remark = (
        "These override the run's own."
        if shown
        else "These override the preset or file. Defaults are in brackets."
    )
    group = parser.add_argument_group("settings", remark)
    forms: dict[Any, dict[str, Any]] = {
        bool: {"action": argparse.BooleanOptionalAction},
        str: {"metavar": "NAME"},
        tuple[str, ...]: {"nargs": "*", "metavar": "NAME"},
        int: {"type": int, "metavar": "N"},
        float: {"type": float, "metavar": "X"},
        Shape: {"type": int, "nargs": "*", "metavar": "N"},
        tuple[Shape, ...]: {"type": _shape, "nargs": "+", "metavar": "NxN"},
    }
    flags: list[str] = []
    for setting in fields(Settings):
        if setting.name == without:
            continue
        meaning = setting.metadata["meaning"]
        if shown is None:
            meaning += f" [{as_typed(getattr(PRESETS['default'], setting.name))}]"
        flags += group.add_argument(
            f"--{setting.name.replace('_', '-')}",
            default=argparse.SUPPRESS,
            help=meaning if shown is None or setting.name in shown else argparse.SUPPRESS,
            **forms.get(setting.type, {"choices": get_args(setting.type)}),
        ).option_strings
    return flags


def _add_cluster(parser: argparse.ArgumentParser) -> list[str]:
    group = parser.add_argument_group("several hosts", "Start the same command on each.")
    actions = (
        group.add_argument("--distributed", action="store_true", help="join the other processes of this job"),
        group.add_argument(
            "--coordinator", metavar="HOST:PORT", help="without a scheduler: process 0's address"
        ),
        group.add_argument(
            "--processes", type=int, metavar="N", help="without a scheduler: how many there are"
        ),
        group.add_argument(
            "--process-id", type=int, metavar="N", help="without a scheduler: this one's number"
        ),
    )
    return [action.option_strings[0] for action in actions]


def _shape(text: str) -> Shape:
    try:
        return tuple(map(int, text.lower().split("x")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 25x25") from None


def _seeds(text: str) -> range:
    span = re.fullmatch(r"(\d+)(?:-(\d+))?", text)
    if not span or not (seeds := range(int(span[1]), int(span[2] or span[1]) + 1)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a seed, or a range of them such as 0-19")
    return seeds
