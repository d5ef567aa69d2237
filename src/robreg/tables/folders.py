"""What a folder holds, with its links followed."""

from dataclasses import dataclass, field
from pathlib import Path

from robreg.errors import DataError

HIDDEN = (".", "_", "~$")


@dataclass
class Contents:
    files: list[Path] = field(default_factory=list)  # in order of name
    folders: set[Path] = field(default_factory=set)  # those that were entered, resolved
    repeats: list[Path] = field(default_factory=list)  # other ways into those, and ways back up
    dangling: list[Path] = field(default_factory=list)


def walk(root: Path) -> Contents:
    """Each folder is entered once, however many links lead to it."""
    contents = Contents()

    def enter(folder: Path) -> None:
        real = folder.resolve()
        if real in contents.folders or (folder != root and folder.parent.resolve().is_relative_to(real)):
            contents.repeats.append(folder)
            return
        contents.folders.add(real)
        for path in sorted(folder.iterdir()):
            if path.name.startswith(HIDDEN):
                continue
            if path.is_dir():
                enter(path)
            elif path.is_file():
                contents.files.append(path)
            elif not path.exists():
                contents.dangling.append(path)

    try:
        enter(root)
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return contents
