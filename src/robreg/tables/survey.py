"""How each column is to be read, settled from the evidence of all the files, or by the model that reads them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

from robreg.errors import DataError
from robreg.tables import Conventions, DateOrder, Form, Mark, Naming, Notation, Reading, agreed, folded, match_name
from robreg.tables.evidence import Evidence, Findings, are_spelt_as_numbers, form_of, numbers_are_dates

CONVINCING_VALUES = 10  # with another decimal mark than the model's, and none with its own: the file is another dialect
UNKNOWN = Notation()


@dataclass(frozen=True)
class Survey:
    findings: Findings
    reading: Reading
    known: Mapping[str, Notation] = field(default_factory=dict)  # from a model

    def pooled(self, names: Iterable[str]) -> dict[str, Evidence]:
        """The evidence on each of these columns from all the sources, however each spells its name."""
        none = Evidence()
        pool = dict.fromkeys(names, none)
        for (_, name), evidence in self.findings.items():
            if (match := name if name in pool else match_name(name, pool)) is not None:
                pool[match] = evidence if pool[match] is none else pool[match] + evidence
        return pool

    def conventions(self, evidence: Mapping[str, Evidence], labels: Iterable[str]) -> Conventions:
        """What a model must keep that reads these labels, and the numbers or dates that there is `evidence` of."""
        labels = set(labels)
        written = [name for name, each in evidence.items() if each.units or "time" in each.rows or "text" in each.rows]
        columns = {name: self._notation(name, is_label=name in labels) for name in (*written, *sorted(labels))}
        columns = {name: notation for name, notation in columns.items() if notation != UNKNOWN or name in labels}
        return Conventions(list(self.reading.na), self.reading.dash_zero, self.reading.strip_flags, columns)

    def decimal(self, source: str, name: str) -> Mark:
        """The option's. Or else that which the column shows, in this file or in the others, or the rest of the file."""
        if self.reading.decimal:
            return cast(Mark, self.reading.decimal)
        own = self._own(source, name)
        file = self._file_traits[source]
        if known := self._known(name).decimal:
            return _mark(own.rows) or _mark(file) or known
        if not (own.rows["comma"] or own.rows["1.234"] or own.rows["1,234"]):
            return "."
        elsewhere = agreed(*(_mark(each.rows) for each in self._by_source(name).values()))
        mark = _mark(own.rows) or agreed(elsewhere, _mark(file))
        doubts: tuple[str, ...] = ()
        if mark == ",":
            has_groups = any(traits["grouping points"] for traits in self._file_traits.values())
            doubts = () if has_groups else ("1.234",)
        elif mark is None and elsewhere:
            doubts = ("1.234", "1,234")
        elif mark is None and not own.rows["separated by ,"]:
            doubts = ("1.234", "1,234") if own.rows["separated by ;"] else ("1,234",)
        for example in filter(None, map(own.examples.get, doubts)):
            raise DataError(
                f"{example} could have a decimal mark or a thousands mark. "
                "Say which is the decimal mark with --decimal . or --decimal ,"
            )
        return mark or "."

    def disputes_decimal(self, source: str, name: str) -> bool:
        """Whether the file speaks against the model's mark, but too little to settle a value such as 1.234."""
        known = self._known(name).decimal
        if self.reading.decimal or known in (None, self.decimal(source, name)):
            return False
        for_model, against = sorted(self._file_traits[source][trait] for trait in ("point", "comma"))
        return bool(for_model) or against < CONVINCING_VALUES

    @cached_property
    def has_percentages(self) -> bool:
        is_known = any(notation.unit == "%" for notation in self.known.values())
        return is_known or any("%" in evidence.units for evidence in self.findings.values())

    def units(self, name: str) -> list[str]:
        """Those that a column's numbers may have: % alone, or one currency and none."""
        known = self._known(name).unit
        found = [known] if known else [unit for unit, _ in self._all(name).units.most_common()]
        if found[:1] == ["%"] and known != "":
            return ["%"]
        currencies = [unit for unit in found if unit not in ("", "%")]
        return ["", *currencies[:1]]

    def date_order(self, source: str, name: str) -> DateOrder:
        if order := self._shown_order(source, name):
            return order
        if example := self._own(source, name).examples.get("01/02"):
            raise DataError(
                f"{example} could have the day or the month first. Say which with --date-order dmy or --date-order mdy."
            )
        return "dmy"

    def disputes_date_order(self, source: str, name: str) -> bool:
        """Whether most of the column's telling dates are in another order than the model's."""
        known = self._known(name).date_order
        shown = _order(self._own(source, name).rows)
        return bool(known and shown and shown != known and not self.reading.date_order)

    def form(self, name: str) -> Form:
        known = self._known(name).form
        return form_of(self._all(name)) if known == "plain" else known

    def naming(self, name: str) -> Naming:
        """What a column's labels are named by. Where their values are in doubt, that is their text."""
        if name in self.known:
            return self.known[name].levels
        evidence = self._all(name)
        rows = evidence.rows
        kind = evidence.kind
        if kind == "number" or numbers_are_dates(evidence):
            is_declared_text = rows["stored as text"] == rows["number"]
            are_numbers = not is_declared_text and all(map(are_spelt_as_numbers, self._by_source(name).values()))
            return "numbers" if are_numbers and self._is_settled(self.decimal, name) else "text"
        if kind != "time":
            return "text"
        are_days = not (rows["period"] or evidence.short_years) and self._is_settled(self.date_order, name)
        return "times" if rows["stored as time"] or are_days else "text"

    def _notation(self, name: str, is_label: bool) -> Notation:
        evidence = self._all(name)
        sources = self._by_source(name)
        is_written = bool(evidence.units)  # as numbers in text
        orders = [self._shown_order(source, name) for source in sources if evidence.rows["time"]]
        return Notation(
            decimal=agreed(*(self._shown_decimal(source, name) for source in sources)) if is_written else None,
            unit=self.units(name)[-1] if is_written else None,
            date_order=agreed(*orders),
            free_dates=bool(evidence.rows["free date"]),
            levels=self.naming(name) if is_label else "text",
            form=form_of(evidence),
        )

    def _shown_decimal(self, source: str, name: str) -> Mark | None:
        own = self._own(source, name).rows
        if self.reading.decimal or ((own["1.234"] or own["1,234"]) and self._is_settled(self.decimal, name)):
            return self.decimal(source, name)
        return _mark(own) or _mark(self._file_traits[source])

    def _shown_order(self, source: str, name: str) -> DateOrder | None:
        given = cast(DateOrder | None, self.reading.date_order) or self._known(name).date_order
        shown = (self._own(source, name).rows, self._all(name).rows, self._file_traits[source])
        return given or next(filter(None, map(_order, shown)), None)

    def _is_settled(self, decide: Callable[[str, str], object], name: str) -> bool:
        try:
            return all(decide(source, name) for source in self._by_source(name))
        except DataError:
            return False

    def _known(self, name: str) -> Notation:
        return self.known.get(name, UNKNOWN)

    def _own(self, source: str, name: str) -> Evidence:
        return self._by_source(name).get(source) or Evidence()

    def _all(self, name: str) -> Evidence:
        if name not in self._pools:
            first, *others = self._by_source(name).values() or [Evidence()]
            self._pools[name] = sum(others, first)
        return self._pools[name]

    def _by_source(self, name: str) -> dict[str, Evidence]:
        """A source that has the name in this very spelling gives that column."""
        spellings = self._spellings.get(folded(name), {})
        others = {source: evidence for each in spellings.values() for source, evidence in each.items()}
        return others | spellings.get(name, {})

    @cached_property
    def _pools(self) -> dict[str, Evidence]:
        return {}

    @cached_property
    def _spellings(self) -> dict[str, dict[str, dict[str, Evidence]]]:
        """By folded name, then by spelling, and then by source."""
        found: dict[str, dict[str, dict[str, Evidence]]] = {}
        for (source, name), evidence in self.findings.items():
            found.setdefault(folded(name), {}).setdefault(name, {})[source] = evidence
        return found

    @cached_property
    def _file_traits(self) -> dict[str, Counter[str]]:
        """Those in each source's columns of numbers and dates."""
        traits: dict[str, Counter[str]] = defaultdict(Counter)
        for (source, _), evidence in self.findings.items():
            if evidence.kind != "text":
                traits[source].update(evidence.rows)
        return traits


def _mark(traits: Counter[str]) -> Mark | None:
    if traits["comma"] > traits["point"]:
        return ","
    return "." if traits["point"] else None


def _order(traits: Counter[str]) -> DateOrder | None:
    if traits["dmy"] == traits["mdy"]:
        return None
    return "dmy" if traits["dmy"] > traits["mdy"] else "mdy"
