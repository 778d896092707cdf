"""Step 6: `preprocess.features`, as columns."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from recprep.schemas.errors import ConfigError
from recprep.schemas.names import suggest
from recprep.schemas.operations import Chain
from recprep.transforms.core.column import MAX_DEPTH, Column, require
from recprep.transforms.expressions.build import build_expression
from recprep.transforms.expressions.syntax import Expression
from recprep.transforms.features.operations import parse_link
from recprep.transforms.features.operations.link import Link

KEY = "preprocess.features"


class Chains:
    """`from` and `with` name a field as it enters step 6, or else the result of another chain."""

    def __init__(self, chains: Mapping[str, Chain]) -> None:
        self.starts = start_names(chains)
        """The name that each chain starts from."""
        self.expressions = {
            name: Expression.parse(f"{KEY}.{name}.expression", chain.expression)
            for name, chain in chains.items()
            if chain.expression is not None
        }
        self.links = _parse(chains)
        self.lenders: list[Column] = []
        """The columns whose fit is borrowed, and so is needed even if their features are dropped."""
        self.checks: dict[str, Column] = {}
        """For some features, a column that finds their bad rows."""
        self._fields: Mapping[str, Column] = {}
        self._columns: dict[str, list[Column]] = {}
        self._building: list[str] = []

    def build(self, fields: Mapping[str, Column]) -> dict[str, Column]:
        """Each chain's feature, and then those that operations add. Their absent values are not filled yet."""
        self._fields = fields
        features = {name: self._chain(name)[-1] for name in self.links}
        for link, names in self._finished_together():
            ends = {name: features[name] for name in names}
            starts = {name: self._columns[name][0] for name in names}
            finished = link.finish(ends, starts)
            features |= finished.columns
            self.checks |= finished.checks
        return features

    def _chain(self, name: str) -> list[Column]:
        """The column that a chain starts from, and that after each of its links."""
        if name in self._building:
            circle = [*self._building[self._building.index(name) :], name]
            raise ConfigError(f"{KEY}: {' needs '.join(map(repr, circle))}, which is a circle")
        if name not in self._columns:
            if len(self._building) > MAX_DEPTH:
                raise ConfigError(f"{KEY}.{name}: more than {MAX_DEPTH} chains start from one another")
            self._building.append(name)
            columns = [self._start(name)]
            for position, link in enumerate(self.links[name]):
                columns.append(self._attach(link, name, position, columns[-1]))
            self._columns[self._building.pop()] = columns
        return self._columns[name]

    @property
    def used(self) -> list[str]:
        """The names that chains start from, or that their expressions use."""
        return [*self.starts.values(), *(name for each in self.expressions.values() for name in each.names)]

    @property
    def included_tables(self) -> dict[str, str]:
        """The tables whose keys a link's statistic takes too, each by its place in the config."""
        found = ((name, link.included_table) for name, links in self.links.items() for link in links)
        return {f"{KEY}.{name}: include": table for name, table in found if table}

    def _start(self, name: str) -> Column:
        if expression := self.expressions.get(name):
            return build_expression(expression, name, partial(self._named, f"{name}.expression"))
        start = self.starts[name]
        return require(KEY, name, self._fields) if start == name else self._named(f"{name}.from", start)

    def _named(self, key: str, name: str) -> Column:
        if name in self.links and name not in self._fields:
            return self._chain(name)[-1]
        return require(f"{KEY}.{key}", name, self._fields)

    def _attach(self, link: Link, name: str, position: int, first: Column) -> Column:
        others = [self._named(name, other) for other in link.others]
        lent = self._chain(link.lender)[1:] if link.lender in self.links and link.lender != name else []
        try:
            if not link.lender:
                return link.attach(name, position, first, *others)
            column, lender = link.borrow(name, first, lent)
        except ValueError as error:
            hint = "." + suggest(link.lender, self.links) if link.lender and link.lender not in self.links else ""
            raise ConfigError(f"{KEY}.{name}: {link.name}: {error}{hint}") from None
        self.lenders.append(lender)
        return column

    def _finished_together(self) -> list[tuple[Link, list[str]]]:
        """Each link that has work to do at the chain's end, with its features. Those that add one feature share it."""
        groups: dict[tuple[str, str], tuple[Link, list[str]]] = {}
        for name, links in self.links.items():
            for link in (link for link in links if link.finishes):
                if sum(other.name == link.name for other in links) > 1:
                    raise ConfigError(f"{KEY}.{name}: a chain can have only one `{link.name}`")
                if link.adds in self._fields or link.adds in self.links:
                    raise ConfigError(f"{KEY}.{name}: {link.name}: there is already a feature called {link.adds!r}")
                first, names = groups.setdefault((link.name, link.adds or name), (link, []))
                names.append(name)
                if link.options != first.options:
                    raise ConfigError(
                        f"{KEY}: {', '.join(names)} share the mask {link.adds!r}, so `{link.name}` must be the same"
                    )
        return list(groups.values())


def _parse(chains: Mapping[str, Chain]) -> dict[str, list[Link]]:
    """The names of a range have one chain, which is parsed once."""
    parsed: dict[int, list[Link]] = {}
    for name, chain in chains.items():
        if id(chain) not in parsed:
            places = enumerate(chain.operations)
            parsed[id(chain)] = [parse_link(f"{KEY}.{name}.operations.{place}", each) for place, each in places]
    return {name: parsed[id(chain)] for name, chain in chains.items()}


def start_names(chains: Mapping[str, Chain]) -> dict[str, str]:
    """A range of new names takes a range of sources pairwise."""
    starts, takers = {}, defaultdict(list)
    for name, chain in chains.items():
        starts[name] = chain.source[0] if chain.source else name
        if len(chain.source or ()) > 1:
            takers[id(chain)].append(name)
    for names in takers.values():
        given = chains[names[0]].source or []
        if len(given) != len(names):
            raise ConfigError(f"{KEY}.{names[0]}.from: {len(given)} sources for {len(names)} new name(s)")
        starts.update(zip(names, given, strict=True))
    return starts
