//! Requests of the control socket, with commands between them. A healed drive must work again.

use serde_json::{Value, json};

use crate::choices::Choices;
use crate::driver::Driver;
use crate::settings::{self, CONDITION, LATENCY, RULE};

const HEALING: &str = r#"{"command": "fault-remove"}
{"command": "condition", "replace": {}}
{"command": "latency", "replace": {}}
{"command": "power-on"}"#;

pub fn examples() -> Vec<String> {
    let lines = r#"{"command": "counters"}
{"command": "sample"}
{"command": "latency", "replace": {"read": {"median": "1us", "p99": "2us"}}, "set": ["iops=900"]}
{"command": "trace", "enable": true, "after": 0}
{"command": "zone", "nsid": 2, "zone": 5, "become": "offline"}
{"command": "fault-add", "name": "x", "rule": {"command": ["read"], "hold": true}, "set": ["nth=3"]}
{"command": "faults"}
{"command": "fault-release", "name": "x"}
{"command": "condition", "replace": {"missing_namespaces": [1]}, "set": ["degraded=true"]}
{"command": "fatal", "controller": 0}
{"command": "ana", "controller": 0, "group": 1, "state": "change"}
{"command": "remove", "seed": 3, "keep": "0%"}
{"command": "power"}
{"command": "insert"}
{"command": "power-cut", "seed": 7, "keep": "50%", "stay_off": false}"#;
    lines.lines().chain([lines, HEALING]).map(String::from).collect()
}

pub fn run(input: &[u8]) {
    let mut choices = Choices::new(super::as_text(input).unwrap_or_else(|rest| rest));
    let mut driver = Driver::in_memory(&mut choices);
    driver.trust();
    if let Ok(text) = super::as_text(input) {
        text.split(|byte| *byte == b'\n').for_each(|line| step(&mut driver, &mut choices, line));
    } else {
        while choices.remain() {
            let line = request(&mut choices).to_string();
            step(&mut driver, &mut choices, line.as_bytes());
        }
    }
    // A released command may cut the power, so that is restored last.
    HEALING.lines().for_each(|line| drop(driver.request(line.as_bytes())));
    assert!(driver.fixture.recovers(), "the drive does not recover");
}

fn step(driver: &mut Driver, choices: &mut Choices<'_>, line: &[u8]) {
    if let Some(answer) = driver.request(line) {
        assert!(!answer.to_string().contains('\n'), "an answer is one line");
        (0..choices.below(8)).for_each(|_| driver.try_commands(choices));
    }
}

fn request(choices: &mut Choices<'_>) -> Value {
    let name =
        if choices.one_in(16) { settings::text(choices) } else { choices.word("a b c").into() };
    let some = |choices: &mut Choices<'_>, groups| -> Vec<_> {
        (0..=choices.below(3)).map(|_| settings::setting(choices, groups)).collect()
    };
    match choices.below(17) {
        0..6 => json!({ "command": "fault-add", "name": name, "set": some(choices, RULE) }),
        6 | 7 => {
            let command = choices.word("fault-release fault-remove");
            json!({ "command": command, "name": choices.one_in(2).then_some(name) })
        }
        8 | 9 => json!({ "command": "latency", "set": some(choices, LATENCY) }),
        10 => json!({ "command": "condition", "set": some(choices, CONDITION) }),
        11 => json!({ "command": "trace", "enable": !choices.one_in(4), "after": choices.qword() }),
        12 => {
            let fate = choices.word("finished read-only offline new");
            json!({ "command": "zone", "nsid": choices.dword(), "zone": choices.qword(), "become": fate })
        }
        13 => {
            let (seed, keep, stay_off) =
                (choices.qword(), settings::percent(choices), choices.one_in(4));
            json!({ "command": "power-cut", "seed": seed, "keep": keep, "stay_off": stay_off })
        }
        14 => settings::ana(choices),
        _ => {
            json!({ "command": choices.word("counters sample faults power-on fatal power remove insert") })
        }
    }
}
