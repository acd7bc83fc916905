"""Several regions with shared nuisances, as one null hypothesis."""

import copy
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import methodcaller
from typing import Any

import numpy as np

from hepgof.errors import HepgofError
from hepgof.inputs.reference import Reference
from hepgof.inputs.regions import in_region, role_in, roles_of
from hepgof.lazy import DropsCaches
from hepgof.model.auxiliary.measurements import Auxiliary
from hepgof.model.base import Batch, Model, Observation
from hepgof.model.regions.batch import CombinedBatch, batch_size
from hepgof.model.regions.bins import JoinedBins
from hepgof.model.regions.composition import compositions
from hepgof.model.regions.data import sort_data
from hepgof.model.regions.injection import RegionalInjection
from hepgof.model.regions.joint import Joint, settled
from hepgof.model.regions.parameters import joint_auxiliary
from hepgof.model.regions.parts import parts_of, stated_regions
from hepgof.model.regions.small import SMALL, SmallCounts, SmallRegions
from hepgof.model.views.comparison import Comparison
from hepgof.model.views.composition import Binner, Composition
from hepgof.model.views.injection import Injection
from hepgof.model.views.outside import Outside
from hepgof.model.views.points import Points
from hepgof.model.views.regions import Counted, Region, Sharing, require_fitted
from hepgof.numerics.gaussian import GaussianTerm
from hepgof.numerics.likelihood import invert
from hepgof.numerics.randomness import stream
from hepgof.types import Array


class CombinedModel(Model, DropsCaches):
    """Each large region is a member with its own kind of model, and the small ones are one more.

    A toy draws the auxiliary data once, and every member from its own seed. A member's `auxiliary` stands for
    all that is known of its parameters from elsewhere. If the data move any member's null, all are thrown
    at the joint fit.

    Args:
        build: The model of one region, from its reference and its seed.
    """

    has_regions = True

    def __init__(self, reference: Reference, seed: int, build: Callable[[Reference, int], Model]) -> None:
        self.reference, self.seed, self.members = reference, seed, dict[str, Model]()
        parts = parts_of(reference)
        parents = {name: name for name in reference.masked if name in stated_regions(reference)}
        self.roles = roles_of(reference, parents | {part.name: part.parent for part in parts})
        self.parts = [part for part in parts if part.name in self.roles]
        for part in (part for part in self.parts if not part.small):
            with in_region(part.name):
                if part.reference.nuisances:  # the whole keeps, and so stores, what its regions learn
                    part.reference.learned.update(reference.learned.get(f"region {part.name}", {}))
                    reference.learned[f"region {part.name}"] = part.reference.learned
                self.members[part.name] = member = build(part.reference, self._seed(part.name))
                if len(member.roles) > 1 or member.states_constraints:
                    raise HepgofError(
                        "a workspace, a datacard or several histograms cannot be one region; combine the "
                        "workspaces or cards into one, or give each histogram its own Reference"
                    )
        self.small = SmallRegions.of(self.parts)
        if self.small.regions or any(region.split_by for region in stated_regions(reference).values()):
            self.members[SMALL] = self.small.model(self.roles, self._seed(SMALL))
        self.auxiliary, self.places = joint_auxiliary(reference, self.parts, self.members)
        self.blind = all(member.blind for member in self.members.values())
        self._require_determined()
        self._share(self.auxiliary.values if self.blind else None)

    @property
    def tests_rate(self) -> bool:
        regions = stated_regions(self.reference)
        return any(
            regions[part.parent].size is None and (part.small or self.members[part.name].tests_rate)
            for part in self.parts
            if self.roles[part.name].tested
        )

    def regions(self) -> Mapping[str, Region]:
        large = (name for name in self.members if name != SMALL)
        return {name: Region(self.members[name], methodcaller("part", name)) for name in large}

    def counted(self) -> Counted | None:
        return SmallCounts(self.small) if SMALL in self.members else None

    def bins(self, bins: Any = None) -> JoinedBins:
        return JoinedBins(self, bins)

    def points(self) -> Points:
        raise HepgofError("this step takes one region, and the reference has several; give it one of them")

    def health(self) -> dict[str, Any]:
        checks = {name: self.members[name].health() for name in self.regions()}
        return {"regions": checks, "counted_regions": len(self.small.regions)}

    def compositions(self, data: Any, binner: Binner) -> Iterator[Composition]:
        return compositions(*((self, {}) if data is None else self._ready_for(data)), binner)

    def injection(self, source: Any, events: float, instead: bool) -> Injection:
        return RegionalInjection.of(self, source, events, instead)

    def outside(self, batch: Batch) -> Outside | None:
        """The least likely hole of any tested region, which pays for them all (Bonferroni's inequality)."""
        assert isinstance(batch, CombinedBatch)
        tested = (name for name in self.regions() if self.roles[name].tested)
        found = {name: own for name in tested if (own := self.members[name].outside(batch.drawn(name)))}
        holes = [
            replace(hole, feature=f"{hole.feature} ({name})", chance=hole.chance * len(found), region=name)
            for name, own in found.items()
            if (hole := own.hole)
        ]
        features = [f"{feature} ({name})" for name, own in found.items() for feature in own.features]
        hole = min(holes, key=lambda hole: hole.chance, default=None)
        return Outside(sum(own.events for own in found.values()), features, hole)

    # Toys and data

    @cached_property
    def views(self) -> dict[str, Sharing]:
        """Each member's side of the joint fit."""
        return {name: member.sharing() for name, member in self.members.items()}

    def information(self, at: Array) -> dict[str, Array]:
        """That of each fitted member. Where they share nothing, none is needed."""
        if (key := at.tobytes()) not in self._information:
            fitted = self._fitted(self.views) if self._linked else {}
            self._information[key] = {n: view.information(at[self.places[n]]) for n, view in fitted.items()}
        return self._information[key]

    def constraint(self, member: str, joint: Joint) -> GaussianTerm:
        """What a member is told of its parameters. One that is not fitted must take them as they are."""
        return (
            joint.constraint(member) if member == SMALL or self.roles[member].fitted else joint.held(member)
        )

    def draw(self, toys: Sequence[int], at: Array) -> CombinedBatch:
        return CombinedBatch(self.auxiliary.draw(self.seed, toys, at), toys, self, at, {})

    def rehearsal(self) -> "CombinedModel":
        model = copy.copy(self)
        model.members = {n: copy.copy(m if m.blind else m.rehearsal()) for n, m in self.members.items()}
        model._share(self.auxiliary.values)
        return model

    def observe_pooled(self, data: Any, same_choices: bool = False) -> Observation:
        return self.observe(data, True, same_choices)

    def observe(self, data: Any, pooled: bool = False, same_choices: bool = False) -> Observation:
        model, given = self._ready_for(data)
        joint, seen = model._first_fit(given), dict[str, Observation]()
        told = {name: model._told(name, joint) for name in model.members}
        for name, member in told.items():
            with in_region(name):
                part = given[name]
                seen[name] = member.observe_pooled(part, same_choices) if pooled else member.observe(part)
        views = model._fitted({name: own.model.sharing() for name, own in seen.items()})
        batches = {name: own.batch for name, own in seen.items()}
        joint = settled(
            replace(joint, at=model._with_own(joint.at, {n: own.fitted for n, own in seen.items()})),
            views,
            batches,
        )
        fitted, at = joint.at, self.auxiliary.values
        reasons = [_about(name, own.reason) for name, own in seen.items() if own.reason]
        if reasons or any((own.at != at[model.places[name]]).any() for name, own in seen.items()):
            at = fitted
        if at is fitted or any(own.model is not told[name] for name, own in seen.items()):
            model = copy.copy(model)
            model.members = {name: own.model for name, own in seen.items()}
            model._share(at)
        matched = {name: own.matched for name, own in seen.items()}
        batch, thinned = (
            CombinedBatch(self.auxiliary.observed(), None, model, at, own) for own in (batches, matched)
        )
        totals = {name: (own.count, own.model.expected) for name, own in seen.items() if name != SMALL}
        totals |= model.small.totals(given.get(SMALL, {}))
        count, covariance = sum(count for count, _ in totals.values()), invert(joint.precision[0])
        reason = reasons[0] if reasons else None
        gains = {name: own.gain for name, own in model._fitted(seen).items()}
        batch.shared["gains"] = thinned.shared["gains"] = gains
        return Observation(model, at, reason, batch, thinned, count, fitted, covariance, regions=totals)

    def alone(self, region: str, data: Any) -> tuple[Model, Any]:
        if region not in self.regions():
            raise HepgofError(f"the region {region!r} is only counted; its result's details say where")
        model, given = self._ready_for(data)
        return model._told(region, model._first_fit(given)), given[region]

    def comparison(self, data: Any) -> Comparison:
        raise HepgofError("the reference has several regions; compare one of them, from `alone`")

    def _ready_for(self, data: Any) -> tuple["CombinedModel", dict[str, Any]]:
        """The model with any classes that only these data have, and each member's data."""
        given, unknown = sort_data(data, self.reference, self.parts, self.auxiliary)
        roles = {n: role for n, parent in unknown.items() if (role := role_in(self.reference, n, parent))}
        model = self
        if roles:
            model = copy.copy(self)
            model.roles = {**self.roles, **roles}
            model.small = self.small.with_unknown({name: unknown[name] for name in roles}, given)
            member = model.small.model(model.roles, self._seed(SMALL))
            member.auxiliary = self.members[SMALL].auxiliary
            model.members = self.members | {SMALL: member}
        return model, given | ({SMALL: model.small.counts(given)} if SMALL in self.members else {})

    def _first_fit(self, given: Mapping[str, Any]) -> Joint:
        """The joint fit, before any simulation has been taken to it."""
        views, batches, starts = {}, {}, {}
        for name, view in self._fitted(self.views).items():
            with in_region(name):
                views[name], batches[name], starts[name] = view.glance(given[name])
        at = self._with_own(self.auxiliary.values, starts)
        return settled(Joint(self.auxiliary.observed(), at, self.places, {}, {}), views, batches)

    def _with_own(self, at: Array, fitted: Mapping[str, Array]) -> Array:
        """These values, but with the free parameters of each function as its member has fitted them."""
        at, names = at.copy(), np.array(self.auxiliary.names, object)
        for name, values in fitted.items():
            own = names[self.places[name]] != np.array(self.members[name].auxiliary.names, object)
            at[self.places[name][own]] = values[own]
        return at

    def _told(self, name: str, joint: Joint) -> Model:
        """A copy of a member that knows what the other regions' data say."""
        member, constraint = copy.copy(self.members[name]), self.constraint(name, joint)
        own = member.auxiliary
        member.auxiliary = _Told(
            own.names, own.values, constraint.precision[0], starts=own.starts, center=constraint.center
        )
        return member

    def _share(self, at: Array | None) -> None:
        """Tell the members what the others will measure in toys at `at`, if given, and sum them up."""
        values, members = self.auxiliary.values, self.members.values()
        joint = Joint(self.auxiliary.observed(), values, self.places, {}, {})
        if at is not None:
            joint = replace(joint, information=self.information(at))
        for name, member in self.members.items():
            precision, own = self.constraint(name, joint).precision[0], member.auxiliary
            member.auxiliary = Auxiliary(own.names, values[self.places[name]], precision, starts=own.starts)
        self.expected = sum(member.expected for member in members)
        schemes = {member.scheme for member in members}
        self.scheme = schemes.pop() if len(schemes) == 1 else "drawn in each region's own way"
        self.notes = self.small.notes + tuple(
            _about(name, note) for name in self.regions() for note in self.members[name].notes
        )
        shared = batch_size([view.batch_size for view in self.views.values()])
        self.batch_size = min(shared, *(member.batch_size for member in members))
        if digests := "".join(member.data_digest for member in members):
            self.data_digest = hashlib.sha256((digests + repr(list(self.roles))).encode()).hexdigest()

    def _fitted[T](self, views: Mapping[str, T]) -> dict[str, T]:
        """Those with parameters, whose data are fitted. The small regions see to their own roles."""
        names = (name for name in views if name == SMALL or self.roles[name].fitted)
        return {name: views[name] for name in names if len(self.places[name])}

    def _require_determined(self) -> None:
        names, known = self.auxiliary.names, np.diag(self.auxiliary.precision) > 0
        acting = np.zeros(len(names), bool)
        for part in self.parts:
            stated = [names.index(nuisance.name) for nuisance in part.reference.nuisances]
            (known if self.roles[part.name].fitted else acting)[self.places.get(part.name, stated)] = True
        require_fitted(names, known, acting)

    def _seed(self, member: str) -> int:
        return int(stream(self.seed, f"region {member}").integers(2**53))

    @cached_property
    def _information(self) -> dict[bytes, dict[str, Array]]:
        return {}

    @cached_property
    def _linked(self) -> bool:
        places, precision = np.concatenate(list(self.places.values())), self.auxiliary.precision
        correlated = np.count_nonzero(precision) > np.count_nonzero(np.diag(precision))
        return len(self.members) > 1 and (len(np.unique(places)) < len(places) or bool(correlated))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Told(Auxiliary):
    """Its `values` stay those of the blind toys, against which a member judges whether its null has moved."""

    center: Array

    def observed(self) -> GaussianTerm:
        return GaussianTerm(self.center, self.precision[None])


def _about(member: str, text: str) -> str:
    return (
        text if member == SMALL else f"{text[:-1]} ({member})." if text[-1] == "." else f"{text} ({member})"
    )
