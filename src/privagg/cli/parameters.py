"""Click commands from annotated functions, so that each option is declared once, with its type and default.

Typer does the same, but it imports Pydantic to parse any value, which takes a sixth of a short command.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args, get_origin

import click


class Option:
    """Metadata for `Annotated`: the arguments of `click.Option`. The flag defaults to the parameter's name."""

    def __init__(self, *flags: str, **settings: Any) -> None:
        self.flags, self.settings = flags, settings


class Argument(Option):
    """The same for `click.Argument`."""


def create_command(name: str, function: Callable[..., None], epilog: str | None = None) -> click.Command:
    parameters = [_create_parameter(parameter) for parameter in inspect.signature(function).parameters.values()]
    return click.Command(name, callback=function, params=parameters, help=function.__doc__, epilog=epilog)


def _create_parameter(parameter: inspect.Parameter) -> click.Parameter:
    value_type, declaration = get_args(parameter.annotation)
    settings: dict[str, Any]
    settings = {"required": True} if parameter.default is parameter.empty else {"default": parameter.default}
    if parameter.default is None:
        value_type, _ = get_args(value_type)  # T | None
    if is_list := get_origin(value_type) is list:
        (value_type,) = get_args(value_type)
        settings["callback"] = lambda _context, _parameter, values: list(values or ()) or None
    settings["type"] = click.Path(path_type=Path) if value_type is Path else value_type
    settings |= declaration.settings
    if isinstance(declaration, Argument):
        return click.Argument([parameter.name], nargs=-1 if is_list else 1, **settings)
    flags = declaration.flags or [f"--{parameter.name.replace('_', '-')}"]
    settings |= {"multiple": is_list, "is_flag": value_type is bool, "show_default": bool(parameter.default)}
    return click.Option([parameter.name, *flags], **settings)


def expand_groups(**parsers: Callable[..., object]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace each named parameter of a command by the options of its parser, whose result it then receives."""
    groups = {name: inspect.signature(parser).parameters for name, parser in parsers.items()}

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run_with_groups(**values: Any) -> None:
            parsed = {name: parsers[name](**{key: values.pop(key) for key in group}) for name, group in groups.items()}
            command(**values, **parsed)

        parameters = [
            option.replace(kind=option.KEYWORD_ONLY)
            for name, parameter in inspect.signature(command).parameters.items()
            for option in groups.get(name, {name: parameter}).values()
        ]
        run_with_groups.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run_with_groups

    return decorate_command
