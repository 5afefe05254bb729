"""The place in a range of states or of an index that each label stands for."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mfcp_compiler.errors import EntryError, nearest

_WHOLE = re.compile(r"[-+]?\d{1,15}(\.0*)?|\d\.\d+[eE]\+0?\d")


def whole(label: str) -> int | None:
    """2, 2.0 and 2.000e+00 are one label."""
    label = _bare(label)
    number = float(label) if _WHOLE.fullmatch(label) else 0.5
    return int(number) if number.is_integer() else None


def folded(label: str) -> str:
    """Without what does not tell two labels apart: case, spare spaces, the kind of dash."""
    if (number := whole(label)) is not None:
        return str(number)
    text = unicodedata.normalize("NFC", _bare(label)).removeprefix("'").replace("–", "-")
    return " ".join(text.casefold().split())


def _bare(label: str) -> str:
    return label[2:-1] if label.startswith("m[") and label.endswith("]") else label


def are_counted(labels: Sequence[str], firsts: Sequence[int] = (0, 1)) -> bool:
    """Whether they count from one of `firsts`, in any order."""
    numbers = set(map(whole, labels))
    return any(numbers == set(range(k, k + len(labels))) for k in firsts)


@dataclass(eq=False)
class Axis:
    """The states, or the range of an index. Each `EntryError` gives the label at fault."""

    title: str
    size: int | None = None
    names: tuple[str, ...] = ()
    """Empty where the members are only numbered."""
    lent: Axis | None = None
    """Where they are, the labels of the first table that had some. Later tables follow it."""

    def find(self, label: str) -> int | None:
        exact, loose = self._places
        return exact[label] if label in exact else loose.get(folded(label))

    def matches(self, labels: Sequence[str]) -> int:
        return sum((self.lent or self).find(label) is not None for label in labels)

    def order(self, labels: Sequence[str]) -> np.ndarray | None:
        """The places of labels that name each member once. None if they say nothing of that."""
        if self.names and self.matches(labels):
            return self._each_once(labels, self.locate(labels))
        numbers = [x for x in map(whole, labels) if x is not None]
        if len(numbers) == len(labels):
            return self._by_number(labels, np.array(numbers))
        if self.names:
            return None
        self.lent = self.lent or Axis(self.title, len(labels), tuple(labels))
        found = list(map(self.lent.find, labels))
        if all(place in (None, k) for k, place in enumerate(found)):
            return np.arange(len(labels)) if any(x is not None for x in found) else None
        return self.lent.order(labels)

    def locate(self, labels: Sequence[str]) -> np.ndarray:
        """The place of each label. They may repeat, and need not name every member."""
        distinct = list(dict.fromkeys(labels))
        named = self if self.names else self._named_by(distinct)
        places = {label: named.find(label) for label in distinct}
        for label in (x for x in distinct if places[x] is None):
            remedy = nearest(label, named.names[:1000])
            cause = f"the label '{label[:60]}' is not among {self.title}. {remedy}"
            raise EntryError(cause, list(labels).index(label))
        return np.array([places[label] for label in labels], dtype=int)

    @cached_property
    def _places(self) -> tuple[dict[str, int], dict[str, int | None]]:
        loose: dict[str, int | None] = {}
        for k, name in enumerate(map(folded, self.names)):
            loose[name] = None if name in loose else k
        for k, name in enumerate(self.names[:10_000]):  # R heads the column 65+ with X65.
            mangled = folded("X" * (not name[:1].isalpha()) + re.sub(r"\W", ".", name))
            loose.setdefault(mangled, k)
        return {name: k for k, name in enumerate(self.names)}, loose

    def _named_by(self, labels: list[str]) -> Axis:
        """Numbers count from 0, or from 1 if they reach the size. Other labels name the members."""
        names, size = names_in(labels), self.size
        if size and all(whole(x) is not None for x in names):
            least, most = (int(folded(names[k])) for k in (0, -1))
            if 0 < least <= most < size:
                raise EntryError(
                    f"the labels run from {least} to {most}, so they may count {self.title} from "
                    f"0 or from 1. Add a row that names the first or the last, or give them names.",
                    0,
                )
            if len(names) != size or are_counted(names):
                names = [str(k + (least > 0 and most == size)) for k in range(size)]
            return Axis(self.title, size, tuple(names))
        if not self.lent and size not in (None, len(names)):
            cause = f"there are {len(names)} labels, but {self.title} number {size}. Name them."
            raise EntryError(cause, 0)
        self.lent = self.lent or Axis(self.title, size, tuple(names))
        return self.lent

    def _each_once(self, labels: Sequence[str], places: np.ndarray) -> np.ndarray:
        counts = np.bincount(places, minlength=len(self.names))
        if counts.max() > 1:
            k = int(np.flatnonzero(places == counts.argmax())[1])
            raise EntryError(f"the label '{labels[k]}' is given twice.", k)
        if not counts.all():
            absent = self.names[counts.argmin()]
            raise EntryError(f"the labels leave out '{absent}', one of {self.title}.", 0)
        return places

    def _by_number(self, labels: Sequence[str], numbers: np.ndarray) -> np.ndarray | None:
        if not self.names and are_counted(labels):
            return numbers - numbers.min()
        if not self.names and 2 * np.sum(numbers == np.arange(len(labels))) > len(labels):
            return Axis(self.title, None, tuple(map(str, range(len(labels))))).order(labels)
        if (backward := np.diff(numbers) <= 0).any():
            k = int(backward.argmax()) + 1
            raise EntryError(
                f"the label {numbers[k]} follows {numbers[k - 1]}, and the labels do not name "
                f"{self.title}. Label by name, or put the rows in order.",
                k,
            )
        return None


def names_in(labels: Sequence[str]) -> list[str]:
    """Each once, as they first appear, or by size if all are integers."""
    first: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        first.setdefault(folded(label), label)
    if all(whole(x) is not None for x in first):
        return [x if "." in first[x] else first[x] for x in sorted(first, key=int)]
    return list(first.values())
