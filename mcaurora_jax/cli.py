"""The `mcaurora` command. JAX is imported only once the arguments have been read, so help is instant."""

import argparse
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, fields
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, get_args

from rich.console import Console

from mcaurora_jax.experiment.folder import PICTURE, SUMMARY, RunFolder
from mcaurora_jax.experiment.presets import PRESETS, preset_settings
from mcaurora_jax.experiment.settings import Settings, Shape, suggestion
from mcaurora_jax.report.tables import presets_table, summary_table

if TYPE_CHECKING:
    from mcaurora_jax.experiment.run import Run


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0, or 2 after an error, or 130 if a run was stopped."""
    started = time.monotonic()
    try:
        with _as_bad_input():
            arguments = _parse(argv)
            if arguments.command == "presets":
                Console().print(presets_table(PRESETS))
                return 0
            settings, folder = _settings_and_folder(arguments)
        if folder.holds(SUMMARY):
            print(f"{folder.path} is finished; its results are in {SUMMARY}")
            return 0
        return _search(settings, folder.path, arguments, started)
    except (_BadInput, OSError) as error:
        print(f"mcaurora: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


class _BadInput(Exception):
    """Reported in one line. Any other ValueError is a bug, and keeps its traceback."""


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise _BadInput(error) from error


def _settings_and_folder(arguments: argparse.Namespace) -> tuple[Settings, RunFolder]:
    if arguments.command == "resume":
        folder = RunFolder(arguments.folder)
        return folder.read_settings(), folder
    file = Path(arguments.source)
    is_file = file.suffix.lower() == ".toml"
    base = PRESETS["default"].changed_by_file(file) if is_file else preset_settings(arguments.source)
    settings = base.changed({name: value for name, value in vars(arguments).items() if name in asdict(base)})
    fresh = Path("runs", f"{file.stem}-seed{settings.seed}-{time.strftime('%Y%m%d-%H%M%S')}")
    folder = RunFolder(arguments.out or fresh)
    folder.check_unused()
    return settings, folder


def _search(settings: Settings, path: Path, arguments: argparse.Namespace, started: float) -> int:
    import jax

    from mcaurora_jax.experiment import devices
    from mcaurora_jax.experiment.assembly import assemble
    from mcaurora_jax.experiment.run import Run
    from mcaurora_jax.report.progress import follow

    devices.configure()
    with _as_bad_input():
        algo = assemble(settings)
        cluster = arguments.coordinator, arguments.processes, arguments.process_id
        if arguments.distributed or cluster != (None, None, None):
            devices.join_cluster(*cluster)
    folder = RunFolder(path, writable=jax.process_index() == 0)
    console = Console(quiet=not folder.writable, markup=False, emoji=False, highlight=False)
    if arguments.command == "run":
        folder.create(settings)
    console.print(
        f"Running in {path} on {jax.device_count()} × {jax.devices()[0].device_kind}", soft_wrap=True
    )
    with jax.set_mesh(devices.whole_mesh()):
        with console.status("Compiling. Later runs with these settings will skip this."):
            run = Run(algo, settings, folder, started)
        with _as_bad_input():
            run.load_checkpoint()
        with _stopping_on_signals(run):
            follow(run, console)
        if not run.finished:
            console.print(f"Saved. Continue with: mcaurora resume {shlex.quote(str(path))}", soft_wrap=True)
            return 130
        _conclude(run, console)
    return 0


def _conclude(run: "Run", console: Console) -> None:
    import numpy as np

    from mcaurora_jax.report.pictures import grids_in_text, grids_png

    fitness = np.asarray(run.state.elites.fitness)
    run.write_elites()
    run.folder.write(PICTURE, grids_png(run.algo.containers, fitness))
    with console.status("Evaluating the elites on fresh episodes."):
        summary = run.write_summary()
    if console.color_system:
        console.print(grids_in_text(run.algo.containers, fitness))
    console.print(summary_table(summary))
    console.print(f"Results are in {run.folder.path}, with the grids drawn in {PICTURE}", soft_wrap=True)


@contextmanager
def _stopping_on_signals(run: "Run") -> Iterator[None]:
    def request_stop(*_: object) -> None:
        run.stop_requested = True
        # Only Ctrl-C escalates: schedulers and wrappers may send SIGTERM twice.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(
            "Saving after this generation. Ctrl-C now quits and keeps the last checkpoint.", file=sys.stderr
        )

    previous = {number: signal.signal(number, request_stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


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
    flags = ["--out", *_add_settings(run), *_add_cluster(run)]

    resume = commands.add_parser("resume", help="continue a run from its checkpoint", allow_abbrev=False)
    resume.add_argument("folder", type=Path, metavar="DIR", help="the run's folder")
    _add_cluster(resume)

    commands.add_parser("presets", help="list the presets")

    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        hint = suggestion(unknown[0].partition("=")[0], flags) if arguments.command == "run" else ""
        parser.error(f"unknown argument {unknown[0]!r}{hint}")
    if arguments.command is None:
        parser.print_help()
        parser.exit()
    return arguments


def _add_settings(parser: argparse.ArgumentParser) -> list[str]:
    """Give each setting a flag, which appears among the parsed arguments only if it was typed."""
    group = parser.add_argument_group(
        "settings", "These override the preset or file. Defaults are in brackets."
    )
    forms: dict[Any, dict[str, Any]] = {
        bool: {"action": argparse.BooleanOptionalAction},
        int: {"type": int, "metavar": "N"},
        float: {"type": float, "metavar": "X"},
        Shape: {"type": int, "nargs": "*", "metavar": "N"},
        tuple[Shape, ...]: {"type": _shape, "nargs": "+", "metavar": "NxN"},
    }
    flags: list[str] = []
    for setting in fields(Settings):
        flags += group.add_argument(
            f"--{setting.name.replace('_', '-')}",
            default=argparse.SUPPRESS,
            help=f"{setting.metadata['meaning']} [{_as_typed(getattr(PRESETS['default'], setting.name))}]",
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


def _as_typed(value: Any, separator: str = " ") -> str:
    if isinstance(value, tuple):
        return separator.join(_as_typed(item, "x") for item in value)
    return str(value).lower()
