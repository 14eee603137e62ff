"""What the emulator runs to draw a page. Users reach it through `nvmelab record`."""

import argparse
import signal
import sys
from pathlib import Path

from nvmelab import plots
from nvmelab.errors import COULD_NOT_RUN, LabError


def main() -> int:
    parser = argparse.ArgumentParser(prog="nvmelab record --plot")
    parser.add_argument("--check", action="store_true", help="only see that a page can be drawn")
    parser.add_argument("--label", action="append", default=[], help="the next recording's name")
    parser.add_argument("--out", type=Path, help="the page's directory")
    parser.add_argument("recordings", nargs="*", type=Path, help="directories or CSV files")
    options = parser.parse_args()
    try:
        plots.require("a recording without --no-page" if options.check else "nvmelab record")
        if not options.check:
            # The check comes before every recorded job, which should not wait for these imports.
            from nvmelab.recording import page

            print(page.write(options.recordings, options.label, options.out))
    except (LabError, OSError) as error:
        from nvmelab.report.text import printable

        print(printable(f"nvmelab: {error}"), file=sys.stderr)
        return COULD_NOT_RUN
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main())
