"""Mistakes and warnings, each tied to its place in a config file."""

from dataclasses import dataclass, field

MAX_MISTAKES = 20


@dataclass(frozen=True, order=True)
class Place:
    line: int
    column: int
    path: str = ""  # such as models[0].targets[1].backend


@dataclass(frozen=True, order=True)
class Finding:
    place: Place
    message: str

    def render(self, file_name: str) -> str:
        path = f" {self.place.path}:" if self.place.path else ""
        return printable(f"{file_name}:{self.place.line}:{self.place.column}:{path} {self.message}")


def printable(text: str) -> str:
    """For what quotes the file, which must not be able to steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


class InvalidConfig(Exception):
    def __init__(self, *mistakes: Finding) -> None:
        self.mistakes = sorted(mistakes)
        super().__init__("\n".join(mistake.render("config") for mistake in self.mistakes))


@dataclass
class Findings:
    """Gathers mistakes, so that one run reports many."""

    mistakes: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)

    def mistake(self, place: Place, message: str) -> None:
        self.mistakes.append(Finding(place, message))
        if len(self.mistakes) >= MAX_MISTAKES:
            raise self.error()

    def warn(self, place: Place, message: str) -> None:
        self.warnings.append(Finding(place, message))

    def error(self) -> InvalidConfig:
        return InvalidConfig(*self.mistakes)
