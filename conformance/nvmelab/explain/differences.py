"""Narrows two values that should be equal down to the parts that are not."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from nvmelab.explain import data
from nvmelab.explain.finding import Finding, Subject
from nvmelab.explain.values import entries, in_order, like, parts, show
from nvmelab.wire import Status
from nvmelab.wire.blocks import Block
from nvmelab.wire.identify import Version
from nvmelab.wire.layout import fields_of

_SHORT_LIST = 4
_BLOCK = 512


@dataclass(frozen=True)
class Comparer:
    block_size: int = 0
    """That of the data, if it is made of logical blocks."""
    others: Mapping[str, bytes] = field(default_factory=dict)
    """The test's other data, by name."""

    def differences(self, subject: Subject, actual: Any, expected: Any) -> list[Finding]:
        actual, expected = like(actual, expected), like(expected, actual)
        whole = [Finding.of(subject, show(actual), show(expected))]
        match actual, expected:
            case bytes() | bytearray(), bytes() | bytearray():
                how = data.difference(bytes(actual), bytes(expected), self.block_size, self.others)
                return [Finding.of(subject, how.actual, how.expected, how.sentence)]
            case Set(), Set() if actual and expected and len(actual | expected) > 2:
                return [membership(subject, expected - actual, actual - expected)]
            case dict(), dict():
                return self._of_tables(subject, actual, expected) or whole
            case Version(), _:
                return whole
        if (named := parts(actual)) is not None:
            due = parts(expected) if type(expected) is type(actual) else None
            if type(expected) is tuple and len(expected) == len(named):
                due = dict(zip(named, expected, strict=True))
            return (due and self._of_parts(subject, type(actual), named, due)) or whole
        if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
            return self._of_lists(subject, actual, expected) or whole
        return whole

    def _of_parts(
        self, subject: Subject, owner: type, have: dict[str, Any], due: dict[str, Any]
    ) -> list[Finding]:
        found, fields = [], {each.name: each for each in fields_of(owner).values()}
        for name in (name for name in have if have[name] != due[name]):
            part = subject.within(f"{'the ' * name[0].islower()}{name} of {{}}")
            if wired := fields.get(name):
                part = Subject(wired.describe(owner), True)
            value = like(have[name], Status.SUCCESS) if name == "status" else have[name]
            found += Comparer(others=self.others).differences(part, value, due[name])
        return found

    def _of_tables(
        self, subject: Subject, actual: dict[Any, Any], expected: dict[Any, Any]
    ) -> list[Finding]:
        found = []
        for key in in_order(actual | expected):
            entry = subject.within(f"{{}}, for {show(key, brief=True)},")
            if key not in actual or key not in expected or actual[key] != expected[key]:
                found += self.differences(entry, actual.get(key), expected.get(key))
        return found

    def _of_lists(self, subject: Subject, actual: Any, expected: Any) -> list[Finding]:
        """Nothing for lists that are best shown whole."""
        both = [*actual, *expected]
        simple = all(isinstance(each, int | str | None) for each in both)
        if simple and max(len(actual), len(expected)) <= _SHORT_LIST:
            return []
        if len(actual) != len(expected):
            missing = [each for each in expected if each not in actual]
            extra = [each for each in actual if each not in expected]
            if actual and expected and (missing or extra):
                return [membership(subject, missing, extra)]
            if not (actual and expected):
                return []
            length = subject.within("the number of entries in {}")
            return [Finding.of(length, str(len(actual)), str(len(expected)))]
        if all(isinstance(each, bytes) and len(each) == len(both[0]) >= _BLOCK for each in both):
            blocks = Comparer(len(both[0]), self.others)
            return blocks.differences(subject, b"".join(actual), b"".join(expected))
        wrong = [at for at, each in enumerate(actual) if each != expected[at]]
        noun = "block" if all(isinstance(each, Block) for each in both) else "entry"
        found = []
        for at in wrong[:1]:
            label = f"{noun} {at} of {{}}"
            found = self.differences(subject.within(label), actual[at], expected[at])
        if wrong[1:]:
            total = data.count(len(actual), noun)
            text = f"{len(wrong)} of {total} are wrong"
            found.append(Finding(text, f"all {total} are right", text, is_evident=True))
        return found


def membership(subject: Subject, missing: Any, extra: Any) -> Finding:
    """For a group that lacks some members, or has some that it should not."""
    lacked, surplus = entries(missing), entries(extra)
    actual = " and ".join(
        filter(None, [lacked and f"lacks {lacked}", surplus and f"has {surplus}"])
    )
    due = " and ".join(filter(None, [lacked and f"has {lacked}", surplus and f"lacks {surplus}"]))
    sentence = f"{subject.text} {actual}{', which it should not have' if surplus else ''}"
    return Finding(
        sentence, f"{subject.text} {due}", f"{subject.text} {actual}", subject.is_evident
    )
