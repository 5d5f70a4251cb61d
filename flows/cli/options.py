"""Arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

Target = Annotated[
    str,
    Argument(
        metavar="TARGET",
        help="An experiment file, a Gymnasium id, module:Id, module:Class or file.py:Class.",
        show_default=False,
    ),
]
Model = Annotated[
    str,
    Argument(metavar="MODEL", help="NAME for its champion, NAME@alias, NAME/3 or a model URI.", show_default=False),
]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting of the experiment. Can be repeated."),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
"""`main` acts on this flag before the command line is parsed, so that usage errors are JSON too."""
