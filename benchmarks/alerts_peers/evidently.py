"""Evidently's ValueDrift, with the method and threshold that it selects by default."""

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.legacy.calculations.stattests import get_stattest
from evidently.legacy.core import ColumnType
from evidently.metrics import ValueDrift

_MAX_REFERENCE_ROWS = 5_000  # Each test processes the whole reference again.


class Detector:
    def __init__(self, values, times_ms, is_categorical, chunk_ms):
        self._dtype = object if is_categorical else float
        self._type = ColumnType.Categorical if is_categorical else ColumnType.Numerical
        key = "categorical_columns" if is_categorical else "numerical_columns"
        self._definition = DataDefinition(**{key: ["value"]})
        self._reference = self._create_series(values[:: len(values) // _MAX_REFERENCE_ROWS + 1])

    def is_flagged(self, values):
        arguments = (self._reference, self._create_series(values), self._type, None)
        return get_stattest(*arguments)(*arguments).drifted

    def is_reported(self, values):
        current, reference = (
            Dataset.from_pandas(pd.DataFrame({"value": series}), self._definition)
            for series in (pd.Series(values, dtype=self._dtype), self._reference)
        )
        snapshot = Report([ValueDrift(column="value")], include_tests=True).run(current, reference)
        (test_result,) = snapshot.tests_results
        return test_result.status.name == "FAIL"

    def _create_series(self, values):
        return pd.Series(values, dtype=self._dtype).dropna()
