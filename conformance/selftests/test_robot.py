"""`nvmelab robot` and the keyword library, on users' own files."""

import json
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest
from robot.libdocpkg import LibraryDocumentation
from robots import here, nvmelab_robot, plain_robot, robots_verdicts, write_suite
from running import NVMELAB, Finished, finish, nvmelab_run

from nvmelab.bench.emulator import Emulator
from nvmelab.robot.run import LOG, OUTPUT, REPORT

EXAMPLE = Path(__file__).parents[2] / "examples/robot/bad_block.robot"

# The first word of a name is the outcome.
SAMPLES = """
    Passed With A Fault
        ${rule} =    Add Fault    command=read    lba=100    status=unrecovered-read-error
        Read Blocks    100    expect=unrecovered read error
        Should Be Equal As Integers    ${rule.fired}    1
        Remove Fault    ${rule}
        Read Blocks    100
        Add Fault    command=read    lba=100    status=unrecovered-read-error
    Passed Since The Fault Has Ended
        Read Blocks    100
    Passed With A Condition
        Use Namespace    1
        Write Blocks    0
        Set Condition    read_only=true
        Write Blocks    0    expect=write to read only range
    Passed With Commands By Hand
        Write Blocks    0
        Deallocate Blocks    0
        Reset The Controller
        Blocks Should Be Zero    0
        ${answer} =    Send Admin Command    identify    cdw10=1    receive=4096
        Should Contain    ${answer.data.decode('latin-1')}    NVMELAB0001
    Passed On Its Own Drive
        [Tags]    profile:zns    set:controller.model=Ours
        Get Empty Zone
        ${id} =    Identify Controller
        Should Start With    ${id.mn.decode()}    Ours
    Failed With Another Status
        [Documentation]    The <b>requirement</b>.
        [Tags]    spec:NVM 1.2, 3.1.2    needs:compare
        Read Blocks    0    expect=LBA out of range
    Failed With Other Data
        ${data} =    Write Blocks    0
        Blocks Should Contain    1    ${data}
    Failed In A Keyword Of Robot
        Should Be Equal    1    2
    Failed Before Its Teardown Skips
        Read Blocks    0    expect=LBA out of range
        [Teardown]    Get Empty Zone
    Failed Before Finally Skips
        TRY
            Read Blocks    0    expect=LBA out of range
        FINALLY
            Get Empty Zone
        END
    Skipped After A Caught Failure
        TRY
            Read Blocks    0    expect=LBA out of range
        EXCEPT
            Get Empty Zone
        END
    Skipped In Every Row
        [Tags]    needs:fdp
        [Template]    Read Blocks
        0
        1
    Error In A Name
        Red Blocks    0
    Error In A Status
        Read Blocks    0    expect=nonsense
    Error In A Variable
        Read Blocks    ${nothing}
    Error In A Rule
        Add Fault    comand=read
    Error Without A Guest
        Run In Guest    true
    Error By Hanging
        [Timeout]    0.5s
        Add Fault    command=read    hold=true
        Read Blocks    0
    Error By Losing The Drive
        Read Blocks    0
        ${library} =    Get Library Instance    nvmelab.robot.NVMe
        Evaluate    os.kill($library._case.emulator.pid, 9)
        Run Keyword And Ignore Error    Read Blocks    0
    Passed On A New Drive
        Read Blocks    0
"""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    return nvmelab_robot(directory, write_suite(directory, SAMPLES), "--path=direct")


def test_wrong_answers_are_told_from_broken_tests(samples):
    names = [line[4:] for line in SAMPLES.splitlines() if line[4:5].isalpha()]

    assert samples.outcomes == {name: name.split()[0].lower() for name in names}, samples.output
    assert samples.status == 1
    assert "Flexible Data Placement" in samples.by_name["Skipped In Every Row"]["reason"]
    assert samples.by_name["Error In A Name"]["evidence"]["cause"] == "test"
    assert samples.by_name["Error By Losing The Drive"]["evidence"]["cause"] == "lost"


def test_robots_own_files_agree(samples):
    words = {"passed": "PASS", "skipped": "SKIP", "failed": "FAIL", "error": "FAIL"}

    verdicts = robots_verdicts(samples.report / OUTPUT)

    assert {name: status for name, (status, _) in verdicts.items()} == {
        name: words[outcome] for name, outcome in samples.outcomes.items()
    }
    files = {file.name for file in samples.report.iterdir()}
    assert files == {"index.html", "results.json", "junit.xml", LOG, REPORT, OUTPUT}


def test_a_failure_has_its_evidence_and_can_be_run_again(samples, tmp_path):
    test = samples.by_name["Failed With Another Status"]
    evidence = test["evidence"]
    write_suite(tmp_path, SAMPLES)

    again = nvmelab_robot(tmp_path, *shlex.split(evidence["rerun"])[2:-1])

    assert again.outcomes == {"Failed With Another Status": "failed"}
    assert (test["spec"], test["conditions"]) == ("NVM 1.2, 3.1.2", ["support Compare"])
    assert test["reason"] == "expected LBA_OUT_OF_RANGE (080h), got SUCCESS (000h)"
    assert evidence["traceback"].startswith("sample.robot:")
    assert "READ" in evidence["commands"][-2]
    assert "The &lt;b&gt;requirement" in (samples.report / "index.html").read_text()


def test_a_baseline_passes_known_failures_only(tmp_path):
    known = "Known\n    Read Blocks    0    expect=LBA out of range\n"
    arguments = [write_suite(tmp_path, known), "--path=direct"]
    nvmelab_robot(tmp_path, *arguments)
    here(tmp_path, "baseline", "update", "base.toml", "reports/robot", "--reason=why")

    same = nvmelab_robot(tmp_path, *arguments, "--baseline=base.toml")
    assert (same.status, same.by_name["Known"]["known"]) == (0, "why"), same.output

    write_suite(tmp_path, known + "New\n    Fail\n")
    worse = nvmelab_robot(tmp_path, *arguments, "--baseline=base.toml")
    assert worse.status == 1
    assert [f["id"] for f in worse.results["gate"]["findings"]] == ["sample.robot::New"]


def test_results_merge_with_those_of_pytest(tmp_path):
    """Even if every test had a drive of its own, as those of `zns` do."""
    robot = nvmelab_robot(tmp_path, "zns", "--path=direct")
    suite = nvmelab_run(tmp_path, "nvm/test_flush.py", "--path=direct")

    assert here(tmp_path, "report", robot.report, suite.report, "--out=both") == 0

    assert Finished(0, "", tmp_path / "both").outcomes == robot.outcomes | suite.outcomes


def test_robots_own_command_takes_the_library(tmp_path):
    """A test that is cut short leaves no fault in an emulator that outlasts it."""
    hangs = (
        "    [Timeout]    0.5s\n    Add Fault    command=read    hold=true\n    Read Blocks  0\n"
    )
    own = write_suite(tmp_path, f"Zoned\n    Get Empty Zone\nHangs\n{hangs}")
    with Emulator("all") as emulator:
        permit = "--allow-writes NVMELAB0001 --allow-destructive faults"
        options = f"NVMELAB_OPTIONS:--target emulator:{emulator.socket.parent} {permit}"

        verdicts = plain_robot(tmp_path, "--variable", options, EXAMPLE, own)

        assert not emulator.faults.rules()
    assert verdicts.pop("Hangs")[0] == "FAIL"
    assert verdicts == dict.fromkeys(["Bad Block Spares Its Neighbour", "Zoned"], ("PASS", ""))


PROGRAM = """
    #include "nvmelab.h"
    u64 nvmelab_main(const struct nvmelab_job *job) { return job->cparam1 * 2; }
"""
DOUBLES = """
    Doubles
        [Tags]    profile:compute
        ${program} =    Load Program    ${CURDIR}/double.o
        Activate Program    ${program}
        ${result} =    Execute Program    ${program}    cparam1=21
        Should Be Equal As Integers    ${result}    42
"""


@pytest.mark.slow
def test_a_compiled_program_runs(tmp_path):
    (tmp_path / "double.c").write_text(PROGRAM)
    finish([*NVMELAB, "program", "compile", "double.c"], tmp_path)

    run = nvmelab_robot(tmp_path, write_suite(tmp_path, DOUBLES), "--path=direct")

    assert run.outcomes == {"Doubles": "passed"}, run.output


def test_an_interrupted_run_is_incomplete(tmp_path):
    tests = "First\n    Flush\nSecond\n    Evaluate    open('due', 'w').close()\n    Sleep    1m\n"
    argv = [*NVMELAB, "robot", write_suite(tmp_path, tests), "--path=direct"]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        while not (tmp_path / "due").exists() and process.poll() is None:
            time.sleep(0.05)

        process.terminate()

    results = json.loads((tmp_path / "reports/robot/results.json").read_text())
    assert (process.returncode, results["verdict"]) == (128 + signal.SIGTERM, "incomplete")
    assert [test["id"] for test in results["tests"]] == ["sample.robot::First"]


@pytest.mark.parametrize(
    ("arguments", "tests", "message"),
    [
        (["nothing"], "", "there is no suite 'nothing'"),
        (["nvm::Nothing"], "", "nvm has no test 'Nothing'"),
        (["nvm", "--include=nothing"], "", "there is no test to run"),
        (["polling"], "", "the test needs a guest"),
        (["nvm", "--variable=name"], "", "has no colon"),
        (["nvm", "--baseline=absent.toml"], "", "absent.toml"),
        (["nvm", "--profile=nothing"], "", "nothing"),
        (["nvm", "--out=sample.robot"], "", "choose another --out"),
        (["sample.robot"], "A\n    [Tags]    needs:luck\n    Flush\n", "there is no need 'luck'"),
        (["sample.robot"], "A\n    Flush\nA\n    Flush\n", "sample.robot::A is there twice"),
    ],
)
def test_bad_input_is_refused(arguments, tests, message, tmp_path, capsys):
    write_suite(tmp_path, tests)

    assert here(tmp_path, "robot", *arguments, "--path=direct") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "reports").exists()


def test_the_manual_has_every_keyword(tmp_path):
    keywords = LibraryDocumentation("nvmelab.robot.NVMe").keywords

    assert here(tmp_path, "robot", "--keywords=keywords.html") == 0

    manual = (tmp_path / "keywords.html").read_text()
    assert "Cut The Power" in [keyword.name for keyword in keywords]
    assert not [k.name for k in keywords if not k.doc or f'"name": "{k.name}"' not in manual]
