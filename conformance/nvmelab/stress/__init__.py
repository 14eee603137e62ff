"""Seeded random commands, held to a model of the specifications. See docs/reference/stress.md.

`scripts` choose `steps`, and `rounds` mixes them. The `host` has the `model` plan each step, sends
it, and has the model judge the answer. `shrink` and `printing` turn a fault into a short test.
"""

from nvmelab.stress.testing import replay, seeded_pass

__all__ = ["replay", "seeded_pass"]
