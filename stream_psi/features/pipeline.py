"""All transforms of a baseline, applied as one step before binning."""

from collections.abc import Iterable, Sequence

from stream_psi.data.batch import ColumnType, RowBatch
from stream_psi.data.value_parser import ValueParser
from stream_psi.features.multivariate import MultivariateTransform
from stream_psi.features.text import TextTransform
from stream_psi.features.vector import ProbabilityTransform, VectorTransform

# The tagged union that a baseline stores. A new transform is added here.
type Transform = VectorTransform | ProbabilityTransform | TextTransform | MultivariateTransform


class FeaturePipeline:
    """Adds the parts of derived features to batches.

    Args:
        transforms: The baseline's fitted transforms; usually none.
        parser: Supplies the baseline's missing tokens.

    Attributes:
        parts: The definition of each output column, by name.
    """

    def __init__(self, transforms: Sequence[Transform], parser: ValueParser) -> None:
        self._transforms = transforms
        self._parser = parser
        self.parts = {**transform.parts for transform in transforms}

    def get_input_schema(self, columns: Iterable[tuple[str, ColumnType]]) -> dict[str, ColumnType]:
        """Return the columns to read in order to have `columns` after `transform`.

        Parts are replaced by their inputs. A column that is needed in two types has type "any".
        """
        plain_columns = [pair for pair in columns if pair[0] not in self.parts]
        input_columns = [*transform.input_schema.items() for transform in self._transforms]
        schema: dict[str, ColumnType] = {}
        for name, column_type in (*plain_columns, *input_columns):
            schema[name] = column_type if schema.get(name, column_type) == column_type else "any"
        return schema

    def transform(self, batch: RowBatch) -> RowBatch:
        """Return `batch` with a column added for each part."""
        if not self._transforms:
            return batch
        parts = {**transform.transform(batch, self._parser) for transform in self._transforms}
        return RowBatch(batch.row_count, {**batch.columns, **parts})
