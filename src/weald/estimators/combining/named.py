"""Ensembles whose members are listed by name: their parameters, checks and metadata."""

from __future__ import annotations

from collections import Counter
from typing import Any, ClassVar, Self

from sklearn.base import TransformerMixin, is_classifier, is_regressor
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)

from weald.data.targets import read_weights
from weald.data.values import quote
from weald.estimators.combining.combiner import Combiner, is_routing
from weald.estimators.combining.folds import is_count
from weald.estimators.parameters import parameter, with_parameters
from weald.estimators.sklearn_private import VisualBlock


@with_parameters
class NamedEnsemble(TransformerMixin, Combiner):
    estimators: list[tuple[str, Any]] = parameter(
        allows=[list],
        means="(name, estimator) pairs, from any library. set_params reaches a member by its name, and "
        "leaves it out if that is set to 'drop'.",
        kw_only=False,
    )

    _attributes: ClassVar = {
        "estimators_": "The fitted members, without those dropped.",
        "member_names_": "Their names.",
        "named_estimators_": "The same by name, with 'drop' for those dropped.",
    }

    @property
    def named_estimators(self) -> Bunch:
        """The unfitted members by name."""
        return Bunch(**dict(self.estimators))

    @property
    def named_estimators_(self) -> Bunch:
        self.estimators_: list[Any]
        self.member_names_: list[str]
        dropped = {name: "drop" for name, _ in self._pairs()}
        return Bunch(**dropped | dict(zip(self.member_names_, self.estimators_, strict=True)))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, and if `deep` also each member as `name` and its parameters as `name__parameter`."""
        params = super().get_params(deep=deep)
        for name, member in self._pairs() if deep else ():
            params[name] = member
            if hasattr(member, "get_params") and not isinstance(member, type):
                params |= {f"{name}__{key}": value for key, value in member.get_params(deep=True).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set any of the parameters that `get_params` lists."""
        self.estimators = params.pop("estimators", self.estimators)
        if any(name in params for name, _ in self._pairs()):
            self.estimators = [(name, params.pop(name, member)) for name, member in self._pairs()]
        return super().set_params(**params)

    def get_metadata_routing(self) -> MetadataRouter:
        """`fit` passes metadata to the members and the splitter that request it."""
        router = MetadataRouter(owner=self)
        for name, member in self._active():
            router.add(**{name: member}, method_mapping=MethodMapping().add(caller="fit", callee="fit"))
        if hasattr(cv := getattr(self, "cv", None), "get_n_splits"):
            router.add(cv=cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        return router

    def _pairs(self) -> list[tuple[str, Any]]:
        """The members, or none if they are malformed, which only `fit` may complain about."""
        pairs = self.estimators if isinstance(self.estimators, list) else []
        are_pairs = all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs)
        return pairs if are_pairs and all(isinstance(name, str) for name, _ in pairs) else []

    def _active(self) -> list[tuple[str, Any]]:
        return [(name, member) for name, member in self._pairs() if not is_dropped(member)]

    def _readers(self) -> list[Any]:
        return [member for _, member in self._active()]

    def _check_members(self, *, any_kind: bool = False) -> list[tuple[str, Any]]:
        if not (names := [name for name, _ in self._pairs()]):
            raise ValueError(
                "Invalid 'estimators' attribute: it must be a non-empty list of (string, estimator) tuples, "
                f"but it is {self.estimators!r:.200}."
            )
        for flaw, flawed in {
            "are not unique": [name for name, count in Counter(names).items() if count > 1],
            "conflict with constructor arguments": [name for name in names if name in self.get_params(False)],
            "must not contain __": [name for name in names if "__" in name],
        }.items():
            if flawed:
                raise ValueError(f"Estimator names {flaw}: {quote(flawed)}. Rename those members.")
        if not (members := self._active()):
            raise ValueError("All estimators are dropped. Keep at least one member.")
        for name, member in members:
            check_kind(f"Member {name!r}", member, None if any_kind else is_classifier(self))
        self.member_names_ = [name for name, _ in members]
        return members

    def _route(self, params: dict[str, Any], n_rows: int) -> tuple[dict[str, dict[str, Any]], Any]:
        """Each member's fit parameters, and the groups for the splitter."""
        self._refuse_unrouted(params, "fit", allowed=("sample_weight", "groups"))
        if params.get("sample_weight") is not None:
            params["sample_weight"] = read_weights(params["sample_weight"], n_rows)
        if not is_routing():
            return {name: passed_on(member, params) for name, member in self._active()}, params.get("groups")
        # A number of folds has no splitter to request the groups for it.
        groups = params.get("groups") if is_count(self.cv) and splits_by_group(self) else None
        if groups is not None and not self.get_metadata_routing().consumes("fit", ["groups"]):
            params = {name: value for name, value in params.items() if name != "groups"}
        routed = process_routing(self, "fit", **params)
        if params and hasattr(self.cv, "get_n_splits"):
            groups = routed["cv"]["split"].get("groups")
        return {
            name: passed_on(member, {"groups": groups}) | dict(routed[name]["fit"])
            for name, member in self._active()
        }, groups

    def _sk_visual_block_(self) -> Any:
        names, members = zip(*self.estimators, strict=True)
        return VisualBlock("parallel", members, names=names)


def is_dropped(member: Any) -> bool:
    return isinstance(member, str) and member == "drop"


def check_kind(role: str, estimator: Any, must_classify: bool | None) -> None:
    """`must_classify` is None if either kind will do."""
    if isinstance(estimator, type) or not all(hasattr(estimator, each) for each in ("fit", "get_params")):
        raise TypeError(f"{role} must be an instance of an estimator, but it is {estimator!r}.")
    if must_classify is not None and not (is_classifier if must_classify else is_regressor)(estimator):
        kind = "classifier" if must_classify else "regressor"
        raise ValueError(f"{role} ({type(estimator).__name__}) should be a {kind}.")


def splits_by_group(estimator: Any) -> bool:
    """Whether it is one of weald's that fits on some rows and learns from its predictions for the others."""
    return getattr(estimator, "_splits_by_group", False)


def passed_on(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Weights go to every estimator, groups to those with splits of their own, and the rest on request."""
    wanted = {"sample_weight"}
    if is_routing():
        wanted |= get_routing_for_object(estimator).consumes("fit", params)
    if splits_by_group(estimator) or getattr(estimator, "_stops_by_group", False):
        wanted.add("groups")
    return {name: value for name, value in params.items() if name in wanted and value is not None}
