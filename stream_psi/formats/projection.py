"""The tree of paths that a format must decode for one or more monitors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from stream_psi import limits
from stream_psi.data.batch import ColumnType
from stream_psi.formats.field_path import FieldPath, Lookup, parse_list_index
from stream_psi.formats.query import MonitorQuery

MAX_BATCH_VALUES = 4_000_000  # Rows times columns, in one message or one decoded batch.

# A payload holds rows. With `rows_at`, it holds envelopes (scope "message"), which hold rows.
type NodeScope = Literal["payload", "message", "row"]


@dataclass(eq=False, slots=True)
class ProjectionNode:
    """One path of a projection.

    Attributes:
        scope: The kind of record in which `path` starts.
        path: The keys from that record to this node.
        column_type: How the value at this path is parsed; None if only its children are read.
        element: If set, the value is a record or a list of records of the next scope, and this is
            their root node.
        is_wildcard: Whether every field is read, to discover the field names.
    """

    scope: NodeScope
    path: FieldPath = ()
    is_wildcard: bool = False
    column_type: ColumnType | None = None
    element: ProjectionNode | None = None
    children: dict[str, ProjectionNode] = field(default_factory=dict)

    def add_path(self, path: FieldPath) -> ProjectionNode:
        """Return the descendant at `path`, and create it if necessary."""
        node = self
        for key in path:
            if key not in node.children:
                node.children[key] = ProjectionNode(node.scope, (*node.path, key), node.is_wildcard)
            node = node.children[key]
        return node

    def iter_indexed_children(self) -> Iterator[tuple[int, ProjectionNode]]:
        """Yield the children that apply if the value is a list, with their list indices."""
        for key, child in self.children.items():
            if (index := parse_list_index(key)) is not None:
                yield index, child


class Projection:
    """The union of the paths of `queries`, which must have the same `rows_path`.

    Args:
        queries: The monitors that share one parse of each message.
        is_wildcard: Whether to read all other fields too, to discover their names.
    """

    def __init__(self, queries: Sequence[MonitorQuery], is_wildcard: bool = False) -> None:
        self.rows_path = queries[0].rows_path
        self.row = ProjectionNode("row", is_wildcard=is_wildcard)
        self.envelope = ProjectionNode("message", is_wildcard=is_wildcard)
        self.root = ProjectionNode("payload", element=self.envelope if self.rows_path else self.row)
        # The node whose value is the row, or the list of rows.
        self.rows_parent = self.envelope.add_path(self.rows_path) if self.rows_path else self.root
        self.rows_parent.element = self.row
        self.header_names: set[str] = set()

        roots = {"row": self.row, "message": self.envelope}
        typed_lookups: list[tuple[Lookup, ColumnType | None]] = [
            *(pair for query in queries for pair in query.iter_typed_lookups()),
            *((lookup, None) for query in queries for lookup in query.extra_lookups.values()),
        ]
        for lookup, column_type in typed_lookups:
            for scope, path in lookup:
                if scope == "header":
                    self.header_names.add(path[0])
                    continue
                node = roots[scope].add_path(path)
                if node.column_type is None:
                    node.column_type = column_type or "any"
                elif column_type not in (None, node.column_type):
                    node.column_type = "any"

        self.width = max(len({lookup for query in queries for lookup in query.lookups.values()}), 1)
        self.max_rows = min(limits.MAX_MESSAGE_ROWS, MAX_BATCH_VALUES // self.width)
