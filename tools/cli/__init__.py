"""The `iebench` command: flags in, text out. Nothing else in iebench parses a flag, spells one, or prints."""

import atexit
import gc
import sys
from collections.abc import Sequence

from iebench.benchmark.errors import IebenchError, InputError, user_frames
from iebench.tools.cli.flags import with_flags
from iebench.tools.cli.overview import show_overview


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if arguments == ["--help"]:
        show_overview()
        return 0
    from iebench.tools.cli.app import build_app
    from iebench.tools.cli.terminal import say, show_json, showing_logs, spell_out_unencodable

    atexit.register(gc.freeze)  # else Python spends most of a second on collecting Numba's or torch's objects at exit
    spell_out_unencodable()
    try:
        with showing_logs():
            build_app()(arguments, prog_name="iebench")
    except (Exception, SystemExit) as error:
        if frames := user_frames(error):
            say("In your code:\n" + "".join(frames).rstrip())
        elif isinstance(error, SystemExit):
            if error.code == 130:
                say("Interrupted. Run the same command again to go on.")
            return int(error.code or 0)
        is_expected = isinstance(error, IebenchError | OSError)
        # The user's code can also fail outside its own frames, as in the backward pass or under torch.compile.
        if not (is_expected or frames or any(".py:" in each.lower() for each in arguments)):
            raise
        message = str(error) if is_expected else f"{type(error).__name__}: {error}"
        say(f"Error: {message}")
        if "--json" in arguments:
            show_json({"error": with_flags(message)})
        wrong_path = FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError
        return 2 if isinstance(error, InputError | wrong_path) else 1
    return 0
