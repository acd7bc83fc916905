"""Physics objects, guessed from the names of branches."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

_MOST = 4  # objects in a first config; they take about twelve features
_NAME = re.compile(r"(?i)(.*?)[_.]?(pt|met|et|eta|phi|px|py|pz|mass|m|energy|e)[_.]?(\d*)")
_SPELLED = {"met": "pt", "et": "pt", "m": "mass", "e": "energy"}
_KINDS = {  # in the order of preference
    "light": re.compile(r"(?i)(mu(on)?|el(e|ectron)?|lep(ton)?|photon|gamma)s?[_.]?\d*"),
    "missing": re.compile(r"(?i)(pf|puppi)?met|miss(ing)?_?(et|pt)?|(et|pt)_?miss"),
    "heavy": re.compile(r"(?i)(jet|tau)s?[_.]?\d*"),
}


@dataclass(frozen=True)
class Guess:
    """An object's branch for each component and, if those hold lists, its place in them."""

    name: str
    branches: dict[str, str]
    place: int | None

    def feature(self, branch: str) -> str:
        """The name of the column that one of its branches gives."""
        return f"{branch}_{self.place + 1}" if self.place else branch


def guess_objects(branches: Mapping[str, bool], usual: Callable[[str], int]) -> list[Guess]:
    """Two or more objects, or none, among these branches, each of which holds lists or not.

    Args:
        usual: The length that most of a branch's lists reach. The first two objects of a list are taken.
    """
    groups: dict[tuple[str, bool], dict[str, str]] = {}
    spelled: dict[str, str] = {}
    for branch, is_list in branches.items():
        if match := _NAME.fullmatch(branch):
            stem, key = (match[1] or match[2] * (match[2].lower() == "met")) + match[3], match[2].lower()
            own = groups.setdefault((spelled.setdefault(stem.lower(), stem), is_list), {})
            if key != "et" or "pt" not in own:
                own[_SPELLED.get(key, key)] = branch
    found: dict[str, list[Guess]] = {kind: [] for kind in (*_KINDS, "other")}
    for (stem, is_list), own in sorted(groups.items(), key=lambda item: len(item[0][0])):
        kind = next((kind for kind, pattern in _KINDS.items() if pattern.fullmatch(stem)), "other")
        if not (chosen := _momentum(own, kind)) or (is_list and kind == "other"):
            continue  # other lists are tracks, trigger objects or second sorts of jets
        name = stem if stem[:1].isalpha() else f"object{stem}"
        if is_list:
            count = min(usual(next(iter(chosen.values()))), 2)
            found[kind] += [Guess(f"{name}{k + 1}", chosen, k) for k in range(count)]
        else:
            found[kind].append(Guess(name, chosen, None))
    guesses = [*found["light"], *found["missing"][:1], *found["heavy"], *found["other"]][:_MOST]
    return guesses if len(guesses) > 1 else []


def _momentum(own: Mapping[str, str], kind: str) -> dict[str, str]:
    """The branches that give a momentum once, if there are enough. A light object needs no mass."""
    for keys in (("pt", "phi", "eta"), ("px", "py", "pz")):
        needed = keys[:2] if kind == "missing" else keys
        if own.keys() >= set(needed):
            more = [key for key in ("mass", "energy") if key in own and kind in ("heavy", "other")]
            return {key: own[key] for key in (*needed, *more[:1])}
    return {}
