"""What `apply` and `export` have to say, wherever they ran. This needs no settings."""

from dataclasses import dataclass

from tenants.config_file.findings import MAX_MISTAKES, Finding


@dataclass(frozen=True)
class Applied:
    # As stored, so a dry run gives the version that it was tried against.
    version: int
    difference: list[str]
    summary: str
    warnings: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Exported:
    version: int
    file: str
    warnings: list[str]


class Mistaken(Exception):
    def __init__(self, mistakes: list[str]) -> None:
        count = len(mistakes)
        found = "Stopped after" if count >= MAX_MISTAKES else "Found"
        super().__init__(f"{found} {count} mistake{'' if count == 1 else 's'}. Nothing was changed.")
        self.mistakes = mistakes


def placed(findings: list[Finding]) -> list[str]:
    """Each as LINE:COLUMN: and its message. Whoever knows the file's name puts that in front."""
    return [finding.render("").removeprefix(":") for finding in sorted(findings)]
