"""Made-up results, for the tests of what is done with them."""

from nvmelab.report.results import verdict

HOSTILE = '</script><script>&"]]>[red]\x1b[2J\x00\x9b\u202e\udc80{{7*7}}'
SHOWN = r'</script><script>&"]]>[red]\x1b[2J\x00\x9b\u202e\udc80{{7*7}}'


def result(name, outcome="passed", section="5.2", path="direct", text="plain", **fields):
    evidence = {"traceback": text, "commands": [text], "logs": {"console": text}, "rerun": text}
    return {
        "id": f"nvm/test_read.py::{name}",
        "parameters": "",
        "path": path,
        "kernel": None if path == "direct" else "6.1",
        "outcome": outcome,
        "reason": "" if outcome == "passed" else text,
        "spec": f"Base 2.2, {section}",
        "references": [{"document": "Base 2.2", "section": section}],
        "requirement": f"Requirement of {name}.",
        "provisional": None,
        "duration": 0.5,
        "evidence": evidence if outcome in ("failed", "error") else None,
    } | fields


def run_of(tests, text="plain", **facts):
    """With no more fields than the first release wrote, unless `facts` adds them."""
    run = {
        "nvmelab": "1",
        "started": "2026-01-01T00:00:00+00:00",
        "duration": 2.0,
        "host": "Linux",
        "target": text,
        "target_options": {"set": [text]},
        "paths": ["direct", "uring"],
        "guests": [{"kernel": "6.1", "release": text, "accelerator": "tcg", "qemu": "11"}],
        "planned": len(tests),
        "stopped": None,
    } | facts
    device = {"model": text, "serial": text, "firmware": text, "version": "2.2"}
    outcome = verdict(tests, run["stopped"])
    return {"schema": 1, "verdict": outcome, "device": device, "run": run, "tests": tests}


def drive_facts(model="plain", **lacks):
    return {
        "identity": {"model": model, "serial": model, "firmware": model, "version": "2.2"},
        "capacity": 3 << 29,
        "namespaces": [{"nsid": 1, "command_set": "NVM", "bytes": 1 << 30, "format": "512 B"}],
        "formats": ["512 B", "4096+8 B"],
        "lacks": lacks,
    }


def blocked(name, cause, **fields):
    return result(name, "skipped", skip="blocked", blocked_by=cause, **fields)


def finding(kind, test, detail="plain"):
    key = {name: test[name] for name in ("id", "parameters", "path", "kernel")}
    return {"kind": kind, **key, "detail": detail}


def gated(results, *findings):
    return results | {"gate": {"baseline": "baseline.toml", "findings": list(findings)}}
