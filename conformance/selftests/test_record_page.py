"""Reading recordings, and the page that is drawn of them."""

import json
import re

import pytest

from nvmelab.errors import LabError
from nvmelab.recording import drawing, page
from nvmelab.recording.charts import charts_for
from nvmelab.recording.reading import MOST_POINTS, read_all

CLEAN = "time_s,interval_s,write_iops\n1,1,100\n2,1,300\n"


def saved(directory, rows, **details):
    """A recording of rows a second apart."""
    directory.mkdir()
    lines = [["time_s", "interval_s", *rows[0]]]
    lines += [[second, 1, *row.values()] for second, row in enumerate(rows, 1)]
    (directory / "samples.csv").write_text("".join(",".join(map(str, it)) + "\n" for it in lines))
    if details:
        (directory / "recording.json").write_text(json.dumps(details))
    return directory / "samples.csv"


def read(*files):
    return read_all(files, [])


def test_a_long_recording_keeps_its_amounts_and_its_one_stall_in_few_rows(tmp_path):
    rows = [{"write_iops": 10, "write_p50_us": 5, "write_max_us": 9, "errors": 1}] * 6001
    rows[4321] = {"write_iops": 900, "write_p50_us": 105, "write_max_us": 70_000, "errors": 1}

    (recording,) = read(saved(tmp_path / "long", rows))

    assert MOST_POINTS / 2 < len(recording.rows) <= MOST_POINTS
    assert recording.whole["write_iops"] * 6001 == pytest.approx(60_900)
    assert (recording.whole["errors"], recording.whole["time_s"]) == (6001, 6001)
    (stall,) = (row for row in recording.rows if row["write_max_us"] > 9)
    assert (stall["write_max_us"], stall["write_p50_us"]) == (70_000, pytest.approx(95))


def test_write_amplification_is_of_the_bytes_and_not_a_mean_of_ratios(tmp_path):
    pairs = [(900, 900), (100, 1100), (0, 0)]
    rows = [{"host_bytes_per_s": host, "media_bytes_per_s": media} for host, media in pairs]

    figures = {it.title: it.values for it in page._figures(read(saved(tmp_path / "a", rows)))}

    assert figures["Write amplification"] == [pytest.approx(2)]


def test_recordings_side_by_side_share_their_scales_and_are_labelled(tmp_path):
    short = saved(tmp_path / "short", [{"write_iops": 10}] * 2)
    long = saved(tmp_path / "long", [{"read_iops": 5000}] * 9, label="Faster")
    recordings = read(short, long)
    (chart,) = charts_for(recordings)

    left, right = drawing.figure(chart, recordings).axes

    assert (left.get_title("left"), right.get_title("left")) == ("short", "Faster")
    assert left.get_xlim() == right.get_xlim() == (0, 9)
    assert left.get_ylim() == right.get_ylim()
    assert 5000 < left.get_ylim()[1] < 6000
    assert [max(it.get_data().values) for it in right.patches[:1]] == [5000]


@pytest.mark.parametrize("order", [1, -1])
def test_a_drive_that_lacks_a_feature_is_drawn_beside_one_that_has_it(tmp_path, order):
    flash = {"host_bytes_per_s": 10, "media_bytes_per_s": 30, "slc_bytes": 64, "zones_full": 2}
    plain = saved(tmp_path / "plain", [{"read_iops": 5, "read_p50_us": 9}] * 2)
    rich = saved(tmp_path / "rich", [{"write_iops": 5, "write_p50_us": 9, **flash}] * 2)
    recordings = read(*[plain, rich][::order])

    tops = {
        chart.title: drawing.figure(chart, recordings).axes[0].get_ylim()[1]
        for chart in charts_for(recordings)
    }

    assert 64 < tops["SLC cache"] < 80
    assert 3 < tops["Write amplification"] < 4
    assert tops.keys() >= {"Read latency", "Write latency", "Zones that are not Empty"}


def test_the_busiest_handles_are_shown_apart_and_the_rest_together(tmp_path):
    row = {f"handle_{number}_host_bytes_per_s": number for number in range(64)}
    row |= {"other_handles_host_bytes_per_s": 10_000}

    (chart,) = charts_for(read(saved(tmp_path / "a", [row])))

    shown = {series.name: series.value(row) for series in chart.series}
    rest = 10_000 + sum(range(56))
    assert shown == {f"Handle {number}": number for number in range(56, 64)} | {"Others": rest}


def test_collection_by_handle_adds_up_to_all_of_it(tmp_path):
    row = {"moved_bytes_per_s": 900, "handle_1_host_bytes_per_s": 1}
    row |= {"handle_1_moved_bytes_per_s": 200}

    *_, chart = charts_for(read(saved(tmp_path / "a", [row])))

    shown = {series.name: series.value(row) for series in chart.series}
    assert shown == {"Handle 1": 200, "From mixed units": 700}


def test_text_stays_text_and_the_page_fetches_nothing(tmp_path):
    hostile = "<script>$\\frac{$ \x1b 漢"
    said = {"label": hostile, "model": hostile, "job": [hostile], "ending": "drive-lost"}
    files = [saved(tmp_path / name, [{"write_iops": 1, "power_cuts": 1}], **said) for name in "ab"]

    text = page.write(files, [], tmp_path / "out").read_text()

    assert ("<script" in text, "\x1b" in text) == (False, False)
    assert "&lt;script&gt;$\\frac{$ \\x1b 漢</text>" in text
    assert not re.search(r"""(src|href)=["'](?!#)|url\((?!#)""", text)
    assert ("stopped answering" in text, "had 1 power cut" in text) == (True, True)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.upper().replace(",", ", ") + "\n,,\n",
        CLEAN.rstrip(),
        CLEAN + "3,1",
        'note,"write_iops",time_s,interval_s\nwarm,1.0E+02,1,1\n"a, b",300,2,1\n',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    (tmp_path / "mine.csv").write_text(text, newline="")

    (recording,) = read(tmp_path / "mine.csv")

    assert (recording.label, [row["write_iops"] for row in recording.rows]) == ("mine", [100, 300])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "no samples"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace(",", ";").encode(), "commas between"),
        (CLEAN.replace("300", "many").encode(), "line 3: .*'many'"),
        (CLEAN.replace("300", "nan").encode(), "line 3: .*not a number"),
        (CLEAN.replace("300", "-3").encode(), "line 3: .*negative"),
        (CLEAN.replace("2,1", "1,1").encode(), "line 3: time_s must rise"),
        (CLEAN.replace(",100", "").encode(), "line 2: it has 2 cells for 3"),
    ],
)
def test_a_file_that_is_wrong_gets_its_cause(tmp_path, data, cause):
    (tmp_path / "mine.csv").write_bytes(data)

    with pytest.raises(LabError, match=cause):
        read(tmp_path / "mine.csv")


def test_only_a_recordings_own_page_is_replaced(tmp_path):
    first, second = (saved(tmp_path / name, [{"write_iops": 0}]) for name in "ab")
    (tmp_path / "index.html").write_text("precious")

    own = page.write([first.parent], [], None)
    assert page.write([first], ["again"], None) == own == tmp_path / "a/index.html"
    with pytest.raises(LabError, match="belongs to the recording"):
        page.write([first, second], [], first.parent)
    with pytest.raises(LabError, match="not a recording's page"):
        page.write([first], [], tmp_path)

    assert "<h1>again</h1>" in own.read_text()
    assert (tmp_path / "index.html").read_text() == "precious"
