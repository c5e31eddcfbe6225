"""The argument parsers. Flags are generated from the fields of the settings."""

import argparse
import json
import os
import re
import sys
import textwrap
from typing import Any, NoReturn

import hpcfs
from hpcfs.errors import InputError, build_unknown_error

COMMANDS = {
    "run": "select features from data files, or as a TOML job file says",
    "resume": "continue the job in an output directory",
    "status": "show how far a job is; safe while it runs",
    "report": "write the tables and report.html again, from the runs finished so far",
    "predict": "predict new samples with a job's final model",
    "export": "write the model of a smaller panel, with its held-out score",
    "calibrate": "write a model for a new lab, from some of that lab's samples",
    "inspect": "show how a data file is read",
    "doctor": "check MPI and the kernel cache",
    "demo": "a short run on generated data; what hpcfs does with no arguments",
}
MAIN_FIELDS = {"out", "method", "test", "positive", "label", "labels", "time", "event", "group", "batch", "n_features"}
FIELDS_BY_METAVAR = {
    "DIR": ("out", "data_dir"),
    "FILE": ("test", "test_labels", "labels", "groups", "annotation", "measurable"),
    "COLUMN": ("label", "time", "event", "group", "batch", "covariates", "drop", "keep"),
    "CLASS": ("positive", "classes", "qc"),
    "FROM=TO": ("class_map",),
    "REGEX": ("label_pattern", "group_pattern"),
}
KEYWORDS_BY_TYPE: dict[Any, dict[str, Any]] = {
    bool: {"action": argparse.BooleanOptionalAction},
    tuple: {"action": "extend", "nargs": "+", "metavar": "NAME"},
    dict: {"type": json.loads, "metavar": "JSON"},
    int: {"metavar": "N"},
    float: {"metavar": "X"},
}
ONE_OR_MORE_FLAGS = ("--time", "--event-value")
"""Flags that take several values, and may still be followed by a data file."""


class _Parser(argparse.ArgumentParser):
    is_root = True

    def __init__(self, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, formatter_class=formatter, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")

    def print_help(self, file: Any = None) -> None:
        if self.is_root:
            super().print_help(file)


def _add_settings(parser: Any, title: str, struct_type: Any, common: Any = None) -> None:
    """Add a flag for each field of `struct_type`: to `common` if in `MAIN_FIELDS`, else under `title`."""
    import msgspec

    from hpcfs.options import describe_field, format_flag, is_multivalued

    group = parser.add_argument_group(title)
    for field in (field for field in msgspec.structs.fields(struct_type) if field.name != "data"):
        text, value_type, choices = describe_field(field)
        if field.default not in (None, (), msgspec.NODEFAULT):
            text += f" (default: {field.default[0] if value_type is tuple else field.default})"
        keywords = dict(KEYWORDS_BY_TYPE.get(value_type, {"metavar": "|".join(choices) or "TEXT"}))
        for metavar in (metavar for metavar, names in FIELDS_BY_METAVAR.items() if field.name in names):
            keywords["metavar"] = metavar
        if field.name == "method":  # its value is one comma-separated list, so a data file may follow it
            keywords = {"action": "append", "metavar": "NAME,..."}
        if is_multivalued(field):
            keywords["action"] = "append"
        section = common if common and field.name in MAIN_FIELDS else group
        section.add_argument(format_flag(field.name), help=text, **keywords)


def _build_parser(command: str) -> _Parser:
    parser = _Parser(prog=f"hpcfs {command}", description=COMMANDS[command])
    if command in ("resume", "status", "report", "predict", "export", "calibrate"):
        alternative = ", or a model.json" if command in ("predict", "calibrate") else ""
        parser.add_argument("directory", metavar="DIR", help=f"the job's output directory{alternative}")
    if command in ("run", "resume", "demo"):
        from hpcfs.selection.registry import METHODS
        from hpcfs.workflow.settings import SECTIONS

        inputs = {"run": " DATA... | JOB.toml", "resume": " DIR [DATA...]", "demo": ""}[command]
        parser.usage = f"%(prog)s{inputs} [settings]"
        if command == "run":
            parser.add_argument("inputs", nargs="+", metavar="DATA", help="data files, or one job file")
        if command == "resume":
            parser.add_argument("inputs", nargs="*", metavar="DATA", help="the job's data files, if they have moved")
        common = parser.add_argument_group("what most jobs need")
        for title, struct_type in SECTIONS.items():
            _add_settings(parser, title, struct_type, common)
        common.add_argument("--dry-run", action="store_true", help="check the job, and estimate its time and memory")
        parser.epilog = "methods for --method:\n" + "".join(f"  {n:15}{m.summary}\n" for n, m in METHODS.items())
    if command in ("inspect", "predict", "calibrate"):
        from hpcfs.readers.options import ReadOptions

        parser.usage = "%(prog)s DATA [settings]" if command == "inspect" else "%(prog)s DIR DATA [settings]"
        parser.add_argument("source", metavar="DATA", help="the data file")
        _add_settings(parser, "reading data", ReadOptions)
    if command in ("predict", "export", "calibrate"):
        parser.add_argument("--method", help="whose panel to use; the job's first method if unset")
        parser.add_argument("--dataset", help="which data set's panel to use, if the job has several")
    if command in ("predict", "calibrate"):
        help_text = "the scale of the new values, if it is not that of the training file"
        parser.add_argument("--values", choices=("linear", "log2", "ct"), help=help_text)
    if command in ("export", "calibrate"):
        parser.add_argument("--out", metavar="FILE", required=True, help="the model file to write")
    if command == "export":
        parser.add_argument("--n-features", metavar="K", type=int, required=True, help="a panel size of front.csv")
    if command == "predict":
        modes = "auto", "cohort", "none"
        parser.add_argument("--align", choices=modes, help="when to align the new samples (default: auto)")
        parser.add_argument("--times", nargs="+", type=float, help="at which a survival model gives the survival")
        parser.add_argument("--out", metavar="FILE", help="write the predictions here, and not to the screen")
    if command == "doctor":
        parser.add_argument("--pmi", action="store_true", help="print only the value that `srun --mpi` needs")
    return parser


def _repeat_flags(arguments: list[str]) -> list[str]:
    """Rewrite `--time A B` as `--time A --time B`. The values end at the next flag or data source."""
    rewritten: list[str] = []
    for argument in arguments:
        is_value = not (re.match(r"-\D|openml:|builtin:", argument) or os.path.exists(argument))
        if is_value and len(rewritten) > 1 and rewritten[-2] in ONE_OR_MORE_FLAGS:
            rewritten.append(rewritten[-2])
        rewritten.append(argument)
    return rewritten


def parse_arguments(arguments: list[str], is_root: bool) -> tuple[str, dict[str, Any]]:
    """Return the command and the options that `arguments` set. Help is printed only if `is_root`."""
    _Parser.is_root, command = is_root, arguments[0]
    if command in ("-h", "--help", "help", "--version"):
        commands = "".join(f"  {name:11}{summary}\n" for name, summary in COMMANDS.items())
        overview = f"usage: hpcfs COMMAND ...\n\n{textwrap.fill(hpcfs.__doc__)}\n\n{commands}\n"
        overview += "`hpcfs COMMAND --help` lists a command's settings."
        if is_root:
            print(f"hpcfs {hpcfs.__version__}" if command == "--version" else overview)
        sys.exit()
    if command not in COMMANDS:
        raise build_unknown_error("command", command, COMMANDS)
    parser = _build_parser(command)
    known = list(parser._option_string_actions)
    flags = dict.fromkeys(argument.partition("=")[0] for argument in arguments if argument.startswith("--"))
    unknown = [flag for flag in flags if flag not in known and flag != "--"]
    for flag in unknown:
        if command not in ("run", "resume", "demo"):
            raise build_unknown_error("flag", flag, known)
        parser.add_argument(flag, nargs="?", const="true")  # may be a plug-in's setting, which the job validates
    try:
        try:
            return command, vars(parser.parse_args(_repeat_flags(arguments[1:])))
        except InputError:  # a missing data file was parsed as a flag value; the reader reports it
            return command, vars(parser.parse_args(arguments[1:]))
    except InputError as error:
        if unknown:
            raise build_unknown_error("flag", unknown[0], known) from None
        list_flags = [flag for flag in flags if flag in known and parser._option_string_actions[flag].nargs == "+"]
        if list_flags and "are required" in str(error):
            hint = "put files and directories before it"
            raise InputError(f"{list_flags[0]} takes every word after it: {hint}") from None
        raise
