"""Ensembles whose members are given as a list of (name, estimator)."""

from collections.abc import Sequence
from typing import Any, Self

from sklearn.utils import Bunch, Tags

from dml.base.transformer import Transformer
from dml.ensemble.members import Ensemble


def is_dropped(member: Any) -> bool:
    return isinstance(member, str) and member == "drop"


class NamedMembers(Transformer, Ensemble):
    """A member's name is a parameter, and so is `name__parameter`."""

    estimators: Any

    def _pairs(self) -> list[tuple[str, Any]]:
        """Empty if `estimators` is malformed, which only `fit` may complain of."""
        try:
            return [(name, member) for name, member in self.estimators if isinstance(name, str)]
        except (TypeError, ValueError):
            return []

    def _templates(self) -> list[Any]:
        return [member for _, member in self._pairs() if not is_dropped(member)]

    def _names(self) -> list[str]:
        return [name for name, member in self._pairs() if not is_dropped(member)]

    def _new_members(self) -> list[Any]:
        names = [name for name, _ in self._pairs()]
        if not names or len(names) < len(self.estimators):
            raise ValueError(f"estimators must be a list of (name, estimator), not {self.estimators!r}")
        reserved = self.get_params(deep=False)
        if len(set(names)) < len(names) or any("__" in name or name in reserved for name in names):
            raise ValueError(f"Members' names must differ, have no '__', and not be parameters: {names}")
        if not self._names():
            raise ValueError("All estimators are dropped; at least one is required")
        pairs = zip(self._templates(), self._names(), strict=True)
        return [self._new_member(template, f"The member {name!r}") for template, name in pairs]

    def _keep(self, members: Sequence[Any]) -> None:
        super()._keep(members)
        self._fitted_names = [(name, not is_dropped(member)) for name, member in self._pairs()]

    @property
    def named_estimators(self) -> Bunch:
        """The members as given, by name."""
        return Bunch(**dict(self._pairs()))

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted members, by name."""
        fitted = iter(self.estimators_)
        return Bunch(**{name: next(fitted) if kept else "drop" for name, kept in self._fitted_names})

    def _column_names(self, widths: Sequence[int]) -> list[str]:
        prefix, names = type(self).__name__.lower(), (name for name, kept in self._fitted_names if kept)
        return [
            f"{prefix}_{name}{column if width > 1 else ''}"
            for name, width in zip(names, widths, strict=True)
            for column in range(width)
        ]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each member by its name, and its parameters as `name__parameter`."""
        parameters = super().get_params(deep)
        for name, member in self._pairs() if deep else []:
            inner = member.get_params() if hasattr(member, "get_params") else {}
            parameters |= {name: member} | {f"{name}__{key}": value for key, value in inner.items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """A member's name replaces it, or with "drop" leaves it out."""
        self.estimators = parameters.pop("estimators", self.estimators)
        if any(name in parameters for name, _ in self._pairs()):
            self.estimators = [(name, parameters.pop(name, member)) for name, member in self._pairs()]
        return super().set_params(**parameters)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags
