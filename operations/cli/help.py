"""Help as plain text. Typer's own shows Python's types, and loads a Markdown renderer to do it."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup


def _usage(command: Any) -> list[str]:
    words = [
        word if param.required else f"[{word}]"
        for param in command.params
        if param.param_type_name == "argument" and (word := _placeholder(param))
    ]
    return [*words, "[OPTIONS]", *(["[COMMAND]"] if isinstance(command, TyperGroup) else [])]


def _placeholder(param: Any) -> str:
    return str(param.metavar or param.name.upper()).strip("[]")


def _spelling(param: Any) -> str:
    if param.param_type_name == "argument":
        return _placeholder(param)
    names = ", ".join(sorted(param.opts, key=len))
    return names if param.is_flag else f"{names} {_placeholder(param)}"


def _write_help(command: Any, context: Any, formatter: Any) -> None:
    sections = defaultdict(list)
    for one in getattr(command, "commands", {}).values():
        panel = one.rich_help_panel if isinstance(one.rich_help_panel, str) else "Commands"
        sections[panel].append((one.name, one.help.partition("\n")[0]))
    for param in command.get_params(context):
        title = "Arguments" if param.param_type_name == "argument" else "Options"
        sections[title].append((_spelling(param), param.help or ""))
    command.format_usage(context, formatter)
    command.format_help_text(context, formatter)
    for title, rows in sections.items():
        with formatter.section(title):
            formatter.write_dl(rows)
    command.format_epilog(context, formatter)


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return _usage(self)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)


class Group(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return _usage(self)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _write_help(self, ctx, formatter)
