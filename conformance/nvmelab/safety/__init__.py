"""What stands between a test and a drive that the run did not start.

`permit` holds what the user has granted, and `allowlist` says what each command needs. `guard`
applies both, and keeps in a `journal` what `undo` needs to put the drive back. `guarded` has the
routes that lead through the guard, and `claim` keeps others off a drive that is written.
"""
