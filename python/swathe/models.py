"""Features and XGBoost models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from swathe import _swathe
from swathe._base import FrameBase
from swathe._values import Location, Names, as_names, as_options, as_table, as_text, is_pandas

if TYPE_CHECKING:
    import xgboost

FrameT = TypeVar("FrameT", bound=FrameBase)
_ADDED = ("prediction", "contributions", "predicted_label")
_POSITION = "position #"


class Model(Generic[FrameT]):
    """A stored model, from `DataFrame.create_model` or `Session.read_model`. It can stand wherever its path can."""

    def __init__(self, session: _swathe.Session, location: Location, frame: type[FrameT]) -> None:
        self._session, self._frame = session, frame
        self.location = os.fspath(location)
        """Where it is stored."""

    def __fspath__(self) -> str:
        return self.location

    def __repr__(self) -> str:
        return f"<swathe.Model {self.location!r}>"

    def to_xgboost(self) -> xgboost.Booster:
        """The booster. It takes the features as `DataFrame.transform` gives them."""
        import xgboost

        return xgboost.Booster(model_file=bytearray(self._session.booster(self.location)))

    def predict(self, rows: Any, *, contributions: bool = False) -> Any:
        """Applies the stored features to raw `rows`, and adds the column `prediction`.

        A Swathe frame gives a lazy one. A pandas frame gives a pandas frame with the same index, and any other table a
        pyarrow table in the same order.
        """
        if isinstance(rows, FrameBase):
            return rows._with(rows._native.predict(self.location, contributions))
        table = as_table(rows)
        numbered = self._session.read_table(table).with_row_index(_POSITION)
        scored = numbered.predict(self.location, contributions).collect().sort_by(_POSITION).drop_columns(_POSITION)
        if not is_pandas(rows):
            return scored
        return rows.assign(**{name: scored[name].to_pandas().array for name in _ADDED if name in scored.column_names})

    def feature_importance(self) -> FrameT:
        """A row for each feature, the most important first."""
        return self._frame(self._session.feature_importance(self.location))

    def cross_validation(self) -> FrameT:
        """A row for each choice of options that was tried, the best first."""
        return self._frame(self._session.cross_validation(self.location))


class Learning(FrameBase):
    """A part of `DataFrame`. A `transform` is the list of TRANSFORM in SQL, such as `"fare, one_hot(city)"`."""

    def split(self, train: float = 0.8, validation: float = 0.1, *, seed: int = 0, by: Names = ()) -> Self:
        """Adds the column `split`: `train` and `validation` for those shares, and `test` for the rest.

        Rows that agree in the columns `by` stay together, or with none those that agree in all.
        """
        return self._with(self._native.split(train, validation, seed, as_names(by)))

    def create_features(self, target: Location, transform: str, *, replace: bool = False) -> None:
        """Learns `transform` from these rows, and stores it at `target`."""
        self._native.create_features(target, transform, replace)

    def create_model(
        self,
        target: Location,
        label: str,
        *,
        transform: str | None = None,
        validation: FrameBase | None = None,
        search: Mapping[str, Iterable[object]] | None = None,
        replace: bool = False,
        **options: object,
    ) -> Model[Self]:
        """Trains a model of the column `label`, and stores it at `target`.

        Without `transform`, each other column is a feature. `options` are those of CREATE MODEL, such as `objective`
        and `rounds`. `search` has the values to try for some of them.
        """
        tried = [(name, [as_text(value) for value in values]) for name, values in (search or {}).items()]
        rows = None if validation is None else validation._native
        self._native.create_model((target, replace, label, transform), rows, as_options(options), tried)
        return Model(_swathe.Session.of(self._native), target, type(self))

    def transform(self, features: Location, *, keep: Names = ()) -> Self:
        """Applies stored features, or a model's. The columns in `keep` come before them."""
        return self._with(self._native.transform(features, as_names(keep)))

    def transform_training(self, features: Location) -> Self:
        """The same for the rows that the features were fitted on, which get out-of-fold target encodings."""
        return self._with(self._native.transform_training(features))

    def predict(self, model: Location, *, contributions: bool = False) -> Self:
        """Adds the column `prediction`, and if asked `contributions`, with each feature's share of it."""
        return self._with(self._native.predict(model, contributions))

    def evaluate(self, model: Location) -> Self:
        """One row, with the metrics that suit the model's objective."""
        return self._with(self._native.evaluate(model))
