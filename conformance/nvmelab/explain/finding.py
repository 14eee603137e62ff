"""The parts of an explanation."""

from dataclasses import dataclass
from typing import NamedTuple, Self


class Subject(NamedTuple):
    """What a value is, as a singular noun phrase."""

    text: str
    is_precise: bool = False
    """Whether it is in the specification's words, as opposed to a name that the test made up."""
    is_evident: bool = False
    """Whether a reader can tell what went wrong without the test's requirement."""

    def within(self, template: str) -> "Subject":
        """A subject made from this one, as in `within("the length of {}")`."""
        return self._replace(text=template.replace("{}", self.text, 1))


@dataclass(frozen=True)
class Finding:
    """One thing that was wrong. Each text is a clause that can stand alone."""

    sentence: str
    expected: str
    actual: str
    is_evident: bool = False
    has_values: bool = True
    """False if it says only that something was or was not so."""

    @classmethod
    def of(cls, subject: Subject, actual: str, expected: str, sentence: str = "") -> Self:
        """`actual` and `expected` complete "the subject is", and `sentence` follows the subject."""
        sentence = sentence or f"is {actual}, and should be {expected}"
        name = subject.text
        return cls(
            f"{name} {sentence}", f"{name} is {expected}", f"{name} is {actual}", subject.is_evident
        )

    @classmethod
    def of_claim(cls, expected: str, actual: str) -> Self:
        return cls(actual, expected, actual, has_values=False)
