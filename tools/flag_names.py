"""The flag for an argument of a public function. The command line and the commands that results record share it."""

_REPEATED = {"ranges": "range", "settings": "set"}
"""Their flags give one entry each."""


def flag_of(argument: str) -> str:
    return f"--{_REPEATED.get(argument, argument).replace('_', '-')}"
