"""Finds the power cut that breaks a program. See docs/reference/crash.md.

| Module | Job |
|---|---|
| `run` | A whole run, from the set-up to the report; and bringing a failure back |
| `report` | The page, the JUnit file and the summary |
| `search` | Checking states, shrinking failures and grouping them |
| `directory`, `drives` | The sites: where the workload is recorded and a state is checked |
| `sites`, `runner` | What sites share, and the process that runs programs with no guest |
| `tree` | Putting a state of a directory on the disk |
| `states` | Which states a recording allows, which are equal, and in what order to try them |
| `recording`, `steps`, `files` | Reading what the emulator has recorded |
| `job` | What the user has asked for |
"""
