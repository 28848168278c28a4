"""Events in a TTree or an RNTuple."""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from hepfit.errors import HepfitError, listing
from hepfit.formula.columns import Column
from hepfit.inputs import arrays, root
from hepfit.inputs.tables import Chunk, EventTable, Span, TableContents, even_spans, spans_of_blocks

if TYPE_CHECKING:
    from uproot import ReadOnlyDirectory, TBranch, TTree
    from uproot.behaviors.RNTuple import RNTuple

TREE_CLASSES = ("TTree", "RNTuple", "TNtuple", "TNtupleD")


def table_in(directory: "ReadOnlyDirectory", name: str | None) -> EventTable:
    """The tree of this name in an open file, or else its only one."""
    if name is None:
        trees = [key for key, kind in directory.classnames(cycle=False).items() if kind.endswith(TREE_CLASSES)]
        if len(trees) != 1:
            raise HepfitError(f"{directory.file_path!r} has the trees {listing(trees) or 'none'}; give `tree`")
        name = trees[0]
    tree = root.find(directory, name)
    is_branch = hasattr(tree, "interpretation")
    if is_branch or not hasattr(tree, "num_entries"):
        raise HepfitError(f"{name!r} in {directory.file_path!r} holds no events; name a TTree or an RNTuple")
    if hasattr(tree, "cluster_summaries"):
        return RNTupleTable(tree, _plain_name(directory, name))
    return TreeTable(tree, _plain_name(directory, name))


def _plain_name(directory: "ReadOnlyDirectory", name: str) -> str:
    """One spelling for one tree, so that events which are filled twice are recognised."""
    path, _, cycle = name.strip("/").partition(";")
    if not cycle or int(cycle) == directory.key(path).fCycle:
        return path
    return f"{path};{cycle}"


def _read(name: str, branch: "TBranch", span: Span, field: str | None = None) -> Column:
    array = branch.array(entry_start=span.start, entry_stop=span.stop, array_cache=None)
    if field:
        array = array[field]
    return arrays.from_awkward(name, array)


class _Leaf(NamedTuple):
    """A column of a TTree: a branch, or one field of a branch that is a list of leaves."""

    full_name: str
    """As TTree::Draw has it."""
    short_name: str
    branch: "TBranch"
    field: str | None = None


def _leaves(parent: "TTree | TBranch", path: str = "") -> Iterator[_Leaf]:
    for branch in parent.branches:
        full_name = _full_name(branch.name, parent.name, path)
        yield _Leaf(full_name, branch.name, branch)
        names = [leaf.member("fName") for leaf in branch.member("fLeaves")]
        if branch.classname == "TBranch" and names != [branch.name]:
            for name in names:
                field = name if len(names) > 1 else None
                yield _Leaf(f"{full_name}.{name}", name, branch, field)
        yield from _leaves(branch, full_name)


def _full_name(name: str, parent_name: str, parent_path: str) -> str:
    """A branch's name behind the path of its parent, whose name it may begin with already."""
    front = parent_path.rstrip(".")
    parent_name = parent_name.rstrip(".")
    if name.startswith(f"{parent_name}."):
        front = front.removesuffix(parent_name).rstrip(".")
    return f"{front}.{name}" if front else name


class TreeTable(EventTable):
    def __init__(self, tree: "TTree", name: str) -> None:
        self._tree = tree
        self._leaves: dict[str, _Leaf] = {}
        by_short_name: dict[str, list[str]] = {}
        for leaf in _leaves(tree):
            self._leaves.setdefault(leaf.full_name, leaf)
            by_short_name.setdefault(leaf.short_name, []).append(leaf.full_name)
        ambiguous = {}
        for short_name, full_names in by_short_name.items():
            if len(full_names) == 1:
                self._leaves.setdefault(short_name, self._leaves[full_names[0]])
            else:
                ambiguous[short_name] = full_names
        aliases = {alias: formula for alias, formula in tree.aliases.items() if alias not in self._leaves}
        self.contents = TableContents(set(self._leaves), name, ambiguous, aliases, float(tree.member("fWeight")))

    def entries(self) -> int:
        return int(self._tree.num_entries)

    def spans(self, names: Collection[str]) -> list[Span]:
        """They follow the branch that has the fewest baskets."""
        if not names:
            return even_spans(self.entries())
        boundaries = [self._leaves[name].branch.entry_offsets for name in names]
        return spans_of_blocks(min(boundaries, key=len))

    def chunks(self, names: Collection[str], texts: Collection[str], span: Span) -> Iterator[Chunk]:
        columns = {}
        for name in names:
            leaf = self._leaves[name]
            columns[name] = _read(name, leaf.branch, span, leaf.field)
        yield Chunk(span.stop - span.start, columns)


class RNTupleTable(EventTable):
    def __init__(self, tree: "RNTuple", name: str) -> None:
        self._tree = tree
        self.contents = TableContents(set(tree.keys(full_paths=True)), name)

    def entries(self) -> int:
        return int(self._tree.num_entries)

    def spans(self, names: Collection[str]) -> list[Span]:
        starts = [cluster.num_first_entry for cluster in self._tree.cluster_summaries]
        return spans_of_blocks([*starts, self.entries()])

    def chunks(self, names: Collection[str], texts: Collection[str], span: Span) -> Iterator[Chunk]:
        columns = {name: _read(name, self._tree[name], span) for name in names}
        yield Chunk(span.stop - span.start, columns)
