"""Runs the scripts of the reusable workflow, with the environment that GitHub would give them."""

import json
import os
import re
import subprocess
import sys
from fnmatch import fnmatch
from pathlib import Path

import pytest
import yaml

from nvmelab.bench.emulator import Emulator

CHECKOUT = Path(__file__).parents[2]
WORKFLOW = yaml.safe_load((CHECKOUT / ".github/workflows/conformance.yml").read_text())
STEPS = {step.get("name"): step for job in WORKFLOW["jobs"].values() for step in job["steps"]}
# YAML 1.1 reads the key `on` as true.
DEFAULTS = {k: v.get("default", "") for k, v in WORKFLOW[True]["workflow_call"]["inputs"].items()}
QUICK = {"arguments": "nvm/test_flush.py", "path": "direct"}


def expand(text, facts=None, **inputs):
    """Fill in the expressions. `facts` are the values of contexts other than `inputs`."""
    inputs = DEFAULTS | inputs
    context = {f"inputs.{name}": value for name, value in inputs.items()} | {
        "toJSON(inputs)": json.dumps(inputs, indent=2),
        "github.sha": "commit",
        "github.run_attempt": 1,
        "needs.build.outputs.call": "call",
        "needs.shard.result": "success",
    }
    context |= facts or {}
    return re.sub(r"\$\{\{ (\S+) }}", lambda found: str(context[found[1]]), text)


@pytest.fixture
def step(tmp_path):
    def run(title, shard=None, cwd=tmp_path, facts=None, **inputs):
        env = os.environ | {
            name: tmp_path / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")
        }
        env["NVMELAB_STATE"] = tmp_path / "state"
        env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
        job = next(job for job in WORKFLOW["jobs"].values() if STEPS[title] in job["steps"])
        for name, value in (job.get("env", {}) | STEPS[title]["env"]).items():
            value = value.replace("/tmp/nvmelab", str(tmp_path))
            env[name] = expand(value, {"matrix.shard": shard, **(facts or {})}, **inputs)
        bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[title]["run"]]
        return subprocess.run(bash, cwd=cwd, env=env, check=False).returncode

    return run


def plan(step, tmp_path, **inputs):
    assert step("Plan", cwd=CHECKOUT, **inputs) == 0
    return dict(line.split("=") for line in (tmp_path / "GITHUB_OUTPUT").read_text().split())


def artifact_steps(action):
    steps = (step for job in WORKFLOW["jobs"].values() for step in job["steps"])
    return [step["with"] for step in steps if f"/{action}-artifact@" in step.get("uses", "")]


def passed(tmp_path):
    """The folders in which the gate's report has a test that passed."""
    tests = json.loads((tmp_path / "report/results.json").read_text())["tests"]
    return {test["id"].partition("/")[0] for test in tests if test["outcome"] == "passed"}


def test_no_script_has_an_expression_in_it():
    assert [name for name, step in STEPS.items() if "${{" in step.get("run", "")] == []


def test_the_plan_lists_the_shards(step, tmp_path):
    outputs = plan(step, tmp_path, shards=3, kernel="6.1,latest")

    assert json.loads(outputs["shards"]) == [1, 2, 3]
    assert "," not in outputs["bench"], "GitHub refuses a cache key with a comma"


@pytest.mark.parametrize("shards", [0, -1, 1.5, 257])
def test_a_bad_number_of_shards_is_refused(step, shards):
    assert step("Plan", cwd=CHECKOUT, shards=shards) == 2


def test_an_input_stays_text_and_a_shard_without_results_fails(step, tmp_path, capfd):
    hostile = '"; touch a; $(touch b) `touch c` *'

    assert step("Run the suite", shard=1, path=hostile, arguments=hostile, profile=hostile) != 0

    assert hostile in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_the_gate_needs_every_shard_and_follows_the_baseline(step, tmp_path):
    faulty = "--set=fault.f.command=flush\r\n--set fault.f.status=internal-error"
    inputs = {
        "arguments": f"nvm/test_flush.py nvm/test_compare.py {faulty}",
        "path": "direct",
        "shards": 2,
    }

    assert step("Run the suite", shard=1, **inputs) == 0
    assert step("Merge and judge", **inputs) == 2
    assert step("Run the suite", shard=2, **inputs) == 0
    assert step("Merge and judge", **inputs) == 1
    assert "test_flush" in (tmp_path / "GITHUB_STEP_SUMMARY").read_text()

    update = ["baseline", "update", "my baseline.toml", "report", "--reason=seeded"]
    subprocess.run([sys.executable, "-m", "nvmelab", *update], cwd=tmp_path, check=True)
    inputs["baseline"] = "my baseline.toml"
    for shard in (1, 2):
        assert step("Run the suite", shard=shard, **inputs) == 0
    assert step("Merge and judge", **inputs) == 0
    assert (tmp_path / "report/index.html").exists()


def test_two_calls_with_the_same_inputs_share_no_artifact(step, tmp_path):
    def names(action, call):
        facts = dict.fromkeys(("steps.plan.outputs.call", "needs.build.outputs.call"), call)
        facts["env.REPORT"] = expand(WORKFLOW["jobs"]["gate"]["env"]["REPORT"], facts)
        given = (each.get("name") or each["pattern"] for each in artifact_steps(action))
        return {expand(name, facts | {"matrix.shard": 1}) for name in given}

    def downloaded(by, of):
        wanted = names("download", by)
        return [name for name in names("upload", of) if any(fnmatch(name, w) for w in wanted)]

    one, other = (plan(step, tmp_path)["call"] for _ in range(2))

    assert not names("upload", one) & names("upload", other)
    assert len(downloaded(by=one, of=one)) == 2, "the wheel and the shard"
    assert downloaded(by=one, of=other) == []
    assert not any(each.get("overwrite") for each in artifact_steps("upload"))


def test_the_gate_judges_only_results_made_from_its_own_inputs(step, tmp_path, capfd):
    assert step("Merge and judge", **QUICK) == 2
    assert "no shard has results" in capfd.readouterr().out
    assert step("Run the suite", shard=1, **QUICK) == 0

    others = [{name: "other"} for name in ("target", "profile", "arguments", "baseline", "setup")]
    others += [{"facts": {name: "other"}} for name in ("github.sha", "needs.build.outputs.call")]
    for other in others:
        assert step("Merge and judge", **QUICK | other) == 2
        assert "not made from the inputs of this call" in capfd.readouterr().out
    assert step("Merge and judge", **QUICK) == 0

    with (tmp_path / "shards/1/1/results.json").open("a") as results:
        results.write("\n")
    assert step("Merge and judge", **QUICK) == 2


def test_the_last_attempt_of_a_shard_counts_even_if_it_left_no_results(step, tmp_path):
    profile = tmp_path / "drive.toml"
    sound = "[namespace.1]\nsize = '64 MiB'\n"
    faulty = f"{sound}[fault.f]\ncommand = 'flush'\nstatus = 'internal-error'\n"
    inputs = QUICK | {"profile": profile.name}

    for attempt, text, status in ((9, faulty, 1), (10, sound, 0)):
        profile.write_text(text)
        assert step("Run the suite", shard=1, facts={"github.run_attempt": attempt}, **inputs) == 0
        assert step("Merge and judge", **inputs) == status
    assert step("Merge and judge", facts={"needs.shard.result": "failure"}, **inputs) == 2


def test_by_default_each_test_gets_a_drive_that_suits_it(step, tmp_path):
    inputs = {"arguments": "zns/test_append.py kv/test_delete.py", "path": "direct", "shards": 2}

    for shard in (1, 2):
        assert step("Run the suite", shard=shard, **inputs) == 0

    assert step("Merge and judge", **inputs) == 0
    assert passed(tmp_path) == {"zns", "kv"}


@pytest.fixture
def server():
    with Emulator("nvm", ["controller.serial=-A $(b) *"]) as emulator:
        yield emulator


def wrote(step, tmp_path, **inputs):
    """Whether a test that writes was let run, after the setup script."""
    inputs = QUICK | {"setup": "setup.sh"} | inputs
    assert step("Set up your device", **inputs) == 0
    assert step("Run the suite", shard=1, **inputs) == 0
    tests = json.loads((tmp_path / "shards/1/1/results.json").read_text())["tests"]
    refused = any(test.get("skip") == "no permit" for test in tests)
    return not refused and any(test["outcome"] == "passed" for test in tests)


@pytest.mark.parametrize("target", ["vfio-user:my device/cntrl", "Emulator:my device"])
def test_a_server_that_the_job_starts_needs_no_permit(step, tmp_path, server, target):
    (tmp_path / "setup.sh").write_text(f"ln -s {server.socket.parent} 'my device'")

    assert wrote(step, tmp_path, target=target)


def test_a_server_that_was_there_before_is_only_written_with_a_permit(step, tmp_path, server):
    (tmp_path / "setup.sh").write_text("true")
    inputs = {"target": f"vfio-user:{server.socket}"}

    assert not wrote(step, tmp_path, **inputs)
    inputs |= {"allow-writes": "-A $(b) *", "allow-destructive": "all"}
    assert wrote(step, tmp_path, **inputs)


@pytest.mark.parametrize("permit", [{"allow-writes": "S"}, {"arguments": "--allow-writes S"}])
def test_the_callers_permit_is_not_widened(step, tmp_path, server, permit):
    (tmp_path / "setup.sh").write_text(f"ln -s {server.socket} socket")

    assert step("Set up your device", setup="setup.sh", target="vfio-user:socket", **permit) == 0

    assert not (tmp_path / "serial").exists()
