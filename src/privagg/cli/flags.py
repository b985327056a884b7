"""Renders the parameters that a library message names as command-line flags."""

from typing import Any

from privagg.errors import Arg, Message, format_value

_RENAMED = {"budget": "series", "groups": "group_by"}
_FLAGS: set[str] = set()


def register_flags(command: Any) -> None:
    """Record the flags of a Click command and of its subcommands. Any other parameter keeps its Python spelling."""
    _FLAGS.update(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))
    for subcommand in getattr(command, "commands", {}).values():
        register_flags(subcommand)


def render_flags(text: str) -> str:
    return text.render(_format_flag) if isinstance(text, Message) else text


def _format_flag(arg: Arg) -> str:
    if arg == Arg("classes", None):
        return "--free-text"
    name = _RENAMED.get(arg.name, arg.name).replace("teachers.", "teacher_").replace("_", "-")
    flag = f"--no-{name}" if arg.value is False else f"--{name}"
    if flag not in _FLAGS:
        return str(arg)
    return flag if arg.value is ... or isinstance(arg.value, bool) else f"{flag} {_format_value(arg.value)}"


def _format_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_format_value, value))
    return format_value(float(value)) if isinstance(value, float) else str(value)
