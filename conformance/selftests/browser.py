"""Debian's Chromium, unpacked in the bench's cache, so that it needs no root."""

import contextlib
import shlex
import shutil
from xml.sax.saxutils import escape

from playwright.sync_api import expect, sync_playwright

from nvmelab.bench import cache, debian

SUITE = "trixie"
PACKAGES = ("base-files", "chromium-headless-shell", "fonts-liberation")
PATIENCE_MS = 120_000
"""Playwright's own 5 s and 30 s are too short for a busy machine."""
HOME = "usr/lib/chromium"
FONTS = """<fontconfig>
<dir>{tree}/usr/share/fonts</dir><cachedir prefix="xdg">fontconfig</cachedir>
<match><edit name="family" mode="append"><string>Liberation Sans</string></edit></match>
</fontconfig>"""


def _unpack(tree, scratch):
    with debian.archive(SUITE) as archive:
        archive.unpack_with_dependencies(PACKAGES, tree)
    # Chromium looks for its data beside the running program, which is the loader.
    shutil.copy(debian.program(tree, "")[0], tree / HOME / "loader")


CHROMIUM = cache.Entry("chromium", "Chromium", (SUITE, PACKAGES), _unpack)


@contextlib.contextmanager
def chromium(scratch):
    """A browser with the same fonts on every machine."""
    tree = CHROMIUM.get()
    libraries = tree / "usr/lib/x86_64-linux-gnu"
    search = f"{libraries}:{libraries}/pulseaudio"
    loader = [f"{tree}/{HOME}/loader", "--inhibit-cache", "--library-path", search]
    command = shlex.join([*loader, f"{tree}/{HOME}/chromium-headless-shell"])
    fonts, script = scratch / "fonts.conf", scratch / "chromium"
    fonts.write_text(FONTS.format(tree=escape(str(tree))))
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=script,
            args=[f"--browser-subprocess-path={script}", "--no-zygote", "--disable-gpu"],
            env={"FONTCONFIG_FILE": str(fonts), "HOME": str(scratch)},
        )
