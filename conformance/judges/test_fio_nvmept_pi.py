"""fio's t/nvmept_pi.py, sampled so that every case runs and every format is used.

Given a format, the script goes through the three types, with separate and with extended metadata.
"""

import itertools
import json
import re

import fio_output
import judging
import pytest

CASES = [*range(101, 107), *range(201, 207), *range(301, 318), *range(401, 404)]
# The script leaves these out by itself.
NOT_ON_TYPE_3 = {309, 310, 315, 316, 317}
NOT_ON_EXTENDED = {402}
WRONG_APPLICATION_TAG = {301, 302, 303, 304}
APPLICATION_TAG_CHECK_ERROR = "sct=0x02; sc=0x83"
# A case ends after 8,192 commands or at the end of the namespace, whichever comes first.
SIZE = "namespace.1.size=2 MiB"
FORMATS = {
    "512+8": 0,
    "4096+8": 1,
    "4096+16": 2,
    "4096+16-guard32": 3,
    "4096+16-guard64": 4,
    "4096+64": 5,
    "4096+64-guard64": 6,
}
STORAGE_TAGS = judging.Mistake(
    "fio has no storage tags, and a 32-bit guard needs one", "Storage tag not supported"
)


def sample(name, *cases, quick=False, mistake=None):
    """A read must follow the write whose data it expects: 101, 104, 201, 204 or 315."""
    marks = [*([] if quick else [pytest.mark.slow]), *([mistake.mark] if mistake else [])]
    label = "-".join(map(str, [name, *cases]))
    return pytest.param(FORMATS[name], set(cases), mistake, id=label, marks=marks)


# In each format, fio checks what the device generated, and the device checks what fio generated.
SAMPLES = [
    sample("512+8", 101, 102, 103),
    sample("512+8", 204, 206, 301, 305, 311),
    sample("4096+8", 104, 105, 315, 316),
    sample("4096+8", 201, 203, 302, 306, 401),
    sample("4096+16", 101, 102, quick=True),
    sample("4096+16", 204, 205, 303, 307, 312, 402),
    sample("4096+16-guard32", 101, mistake=STORAGE_TAGS),
    sample("4096+16-guard64", 104, 105, 106, 309),
    sample("4096+16-guard64", 201, 203, 301),
    sample("4096+64", 101, 102),
    # By themselves: 317 can read a little further than 315 wrote, and would meet other tags.
    sample("4096+64", 315, 317),
    sample("4096+64", 201, 202, 308, 313),
    sample("4096+64-guard64", 104, 105, 403),
    sample("4096+64-guard64", 204, 206, 304, 310, 314),
]


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    with judging.session(tmp_path_factory.mktemp("nvmept_pi"), "pi", SIZE) as guest:
        yield guest


@pytest.mark.parametrize(("lbaf", "cases", "mistake"), SAMPLES)
def test_nvmept_pi(booted, lbaf, cases, mistake):
    run = fio_output.run(booted, "nvmept_pi.py", sorted(cases), f"--debug --lbaf {lbaf}")

    def errors(case):
        return fio_output.errors(booted, f"{run.artifacts}/*", case)

    assert_passed(run, cases, mistake, errors)


@pytest.mark.parametrize(("lbaf", "cases", "mistake"), SAMPLES)
def test_nvmept_pi_preloaded(run, place, lbaf, cases, mistake):
    arguments = ("nvmept_pi.py", sorted(cases), f"--debug --lbaf {lbaf}")
    done = fio_output.run_preloaded(run, "pi", *arguments, settings=[SIZE])

    def errors(case):
        return [file.read_text() for file in place.glob(f"{done.artifacts}/*/{case:04}/*.stderr")]

    assert_passed(done, cases, mistake, errors)


def assert_passed(run, cases, mistake, errors):
    """The script passes over a format that it cannot set, so each of the six must be seen."""
    if mistake:
        mistake.recognise(run.output)

    parts = re.split(r"^lbaf: .*, pitype: (\d), elba: (\d)$", run.output, flags=re.MULTILINE)[1:]
    heard = {
        (int(kind), int(extended)): fio_output.verdicts(text)
        for kind, extended, text in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    }
    assert heard == {
        (kind, extended): fio_output.expected(CASES, applicable(cases, kind, extended))
        for kind, extended in itertools.product((1, 2, 3), (0, 1))
    }
    assert run.status == 0
    for case in cases & WRONG_APPLICATION_TAG:
        assert [APPLICATION_TAG_CHECK_ERROR in each for each in errors(case)] == [True] * len(heard)


def applicable(cases, kind, extended):
    cases = cases - NOT_ON_TYPE_3 if kind == 3 else cases
    return cases - NOT_ON_EXTENDED if extended else cases


def test_the_samples_cover_every_case_and_every_format_with_metadata(booted):
    formats = json.loads(booted.output(["nvme", "id-ns", "-o", "json", judging.GENERIC_NODE]))[
        "lbafs"
    ]
    lbafs, cases, _ = zip(*(each.values for each in SAMPLES), strict=True)

    assert set(lbafs) == {index for index, entry in enumerate(formats) if entry["ms"]}
    assert set().union(*cases) == set(CASES)
