"""The page of one recording, or of several side by side."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from nvmelab.errors import LabError
from nvmelab.recording import drawing, units
from nvmelab.recording.charts import charts_for
from nvmelab.recording.reading import SAMPLES, Recording, file_of, read_all
from nvmelab.recording.rows import amount, write_amplification
from nvmelab.report import files
from nvmelab.report.templating import environment_of
from nvmelab.report.text import counted, excerpt

PAGE = "index.html"
COMPARISON = Path("comparison")
MOST_RECORDINGS = 4

_SIGNATURE = b'<meta name="generator" content="nvmelab record">'
_NOTABLE_LATENESS = 0.01


class Figure(NamedTuple):
    """A column of the summary."""

    title: str
    unit: Callable[[float], str]
    values: list[float | None]
    """One for each recording."""


def write(paths: Sequence[Path], labels: Sequence[str], out: Path | None) -> Path:
    """Draw the page, and return where it is."""
    if len(paths) > MOST_RECORDINGS:
        raise LabError(f"at most {MOST_RECORDINGS} recordings fit side by side: name fewer")
    if labels and len(labels) != len(paths):
        raise LabError(f"give --label once for each of the {len(paths)} recordings, or not at all")
    samples = [file_of(path) for path in paths]
    if out or samples[1:]:
        page = (out or COMPARISON) / PAGE
    elif samples[0].name == SAMPLES:
        page = samples[0].with_name(PAGE)
    else:
        page = samples[0].with_name(f"{samples[0].stem}.html")
    _require_replaceable(page, samples)
    files.replace(page, render(read_all(samples, labels)))
    return page


def _require_replaceable(page: Path, samples: Sequence[Path]) -> None:
    """Only a page that was drawn here is replaced, and a recording keeps its own."""
    beside = page.with_name(SAMPLES)
    if page.name == PAGE and beside.exists() and not all(map(beside.samefile, samples)):
        raise LabError(f"{page} belongs to the recording beside it: name another --out")
    if page.exists():
        with page.open("rb") as stream:
            if _SIGNATURE not in stream.read(1024):
                raise LabError(f"{page} is not a recording's page: remove it, or give --out")


def render(recordings: Sequence[Recording]) -> str:
    environment = environment_of("nvmelab.recording")
    environment.filters |= {"facts": _facts, "notices": _notices}
    charts = {it.title: Markup(drawing.svg(it, recordings)) for it in charts_for(recordings)}
    return environment.get_template("recording.html").render(
        recordings=recordings,
        figures=[figure for figure in _figures(recordings) if any(figure.values)],
        charts=charts,
        samples_per_row=recordings[0].samples_per_row,
    )


def _figures(recordings: Sequence[Recording]) -> Iterator[Figure]:
    wholes = [recording.whole for recording in recordings]
    for kind in ("read", "write"):
        name = kind.title()
        yield Figure(f"{name} IOPS", units.number, [it.get(f"{kind}_iops") for it in wholes])
        rates = [whole.get(f"{kind}_bytes_per_s") for whole in wholes]
        yield Figure(f"{name} bandwidth", units.bandwidth, rates)
        for title, key in (("median", "p50"), ("p99", "p99"), ("p99.9", "p99_9")):
            latencies = [it.details.latency.get(f"{kind}_{key}_us") for it in recordings]
            yield Figure(f"{name} {title}", units.latency, latencies)
    yield Figure("Write amplification", units.ratio, list(map(write_amplification, wholes)))
    for title, column in (("Written", "write_bytes_per_s"), ("Collected", "moved_bytes_per_s")):
        amounts = [amount([whole], column) if column in whole else None for whole in wholes]
        yield Figure(title, units.size, amounts)


def _facts(recording: Recording) -> dict[str, str]:
    details = recording.details
    length = units.duration(recording.whole["interval_s"])
    started = details.started and datetime.fromtimestamp(details.started, UTC)
    facts = {
        "Drive": excerpt(details.model),
        "Length": f"{length} of virtual time" if details.virtual_time else length,
        "Started": f"{started:%Y-%m-%d %H:%M} UTC" if started else "",
        "Job": excerpt(shlex.join(details.job), 1000),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _notices(recording: Recording) -> Iterator[str]:
    """What a reader has to know before trusting the plots."""
    whole = recording.whole
    if recording.details.ending == "drive-lost":
        yield "The drive stopped answering, and the recording ends there."
    elif recording.details.ending is None:
        yield "The recorder was still running, or had been killed."
    if cuts := int(whole.get("power_cuts", 0)):
        yield f"The drive had {counted(cuts, 'power cut')}. A dashed line marks each."
    if errors := int(whole.get("errors", 0)):
        yield f"{counted(errors, 'command')} failed."
    commands = sum(amount([whole], f"{kind}_iops") for kind in ("read", "write", "other"))
    if (share := whole.get("late", 0) / max(commands + errors, 1)) >= _NOTABLE_LATENESS:
        yield (
            f"{min(share, 1):.0%} of completions came more than 2 \N{MICRO SIGN}s after the "
            "model's time, because the machine was busy."
        )
