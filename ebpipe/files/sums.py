"""Which rows are sums of others, and the chance that they are so by accident.

A sum S of numbers in steps of u is hit with a chance of about u / S. A second column that also sums counts
by the root of that, as counts follow exposures to within their Poisson error. The chance is then weighed by
how many rows were tried, and by how few stand out as this one does: by a total's name, a blank label, or a
place at the table's edge.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from math import comb
from typing import Any

import numpy as np

SURE, DOUBTFUL = 1e-6, 2e-3  # below these chances, rows are left out, or are refused
MAX_COLUMNS, MAX_LEVELS = 12, 50
FEW = 10  # rows, of which one may well be as large as the rest together
CHOICES = np.array([[comb(i + j, j) for j in range(MAX_COLUMNS + 1)] for i in range(MAX_COLUMNS + 1)])

Array = Any  # of numpy's, of several types


@dataclass(frozen=True)
class Total:
    rows: Sequence[int]
    chance: float


@dataclass(frozen=True)
class Table:
    rows: Array  # their positions in the whole table
    values: Array  # rows by columns, with NaN for a missing or suppressed number
    steps: Array  # of each column
    additive: Array  # whether a column must sum
    labels: Array  # rows by columns, as codes
    is_named: Array  # as totals are
    is_odd: Array  # with a blank label, or one with no digit or with a word such as All, unlike most rows
    may_be_total: Array
    is_numbered: bool  # by its first column

    def take(self, index: Array) -> "Table":
        by_row = ("rows", "values", "labels", "is_named", "is_odd", "may_be_total")
        return replace(self, **{name: getattr(self, name)[index] for name in by_row})

    def rarity(self) -> Array:
        """For each row, the share of rows that are marked as it is."""
        named, odd = (np.where(mark, mark.mean(), 1) for mark in (self.is_named, self.is_odd))
        return np.minimum(named, odd)

    def match(
        self, total: Array, parts: Array, holes: Array, n_parts: Array, is_plain: Array = False
    ) -> tuple[Array, Array]:
        """For each total: the chance of so good a match, or infinity; and the columns that match."""
        excess, size = np.abs(total - parts), np.maximum(np.abs(parts), self.steps)
        is_filled = np.abs(total) > 0
        is_exact = is_filled & (excess < self.steps / 2)
        is_rounded = excess <= np.minimum(self.steps * np.sqrt(n_parts)[:, None], size / 100)
        is_near = is_filled & ~is_exact & (is_rounded | ((holes > 0) & (total > parts) & (excess <= parts)))
        matches = is_exact | is_near
        share = np.minimum((2 * excess + self.steps) / size, 1)
        # Numbers of both signs have small sums, which are often hit. Equal parts add up by design.
        share = np.where((self.values < 0).any(axis=0) | is_plain, 1, share)
        exact, near = np.where(is_exact, share, 0), np.where(is_near, share, 0).max(axis=1)
        chance = np.sqrt(
            np.where(is_exact, share, 1).prod(axis=1) * np.where(is_exact.any(1), exact.max(1), 1)
        )
        chance *= np.where(near > 0, near, 1)
        differs = ~matches & ~np.isnan(total) & (excess >= self.steps / 2)
        chance *= CHOICES[differs.sum(axis=1), (matches & ~self.additive).sum(axis=1)]
        return np.where(matches.any(axis=1) & ~(differs & self.additive).any(axis=1), chance, np.inf), matches


def search(table: Table, trusts_doubt: bool) -> list[Total]:
    """Totals hide one another, so the surest are taken out and the search is made again."""
    found: list[Total] = []
    while len(table.rows) > 2:
        candidates = [
            *_single_rows(table),
            *_marked_rows(table),
            *_levels(table),
            *_runs(table),
            *_runs(table.take(np.s_[::-1])),
        ]
        candidates = sorted((c for c in candidates if c.chance < DOUBTFUL), key=lambda c: c.chance)
        if not candidates:
            break
        sure = [candidate for candidate in candidates if candidate.chance < SURE]
        found += sure or candidates[:1]
        if not (sure or trusts_doubt):
            break
        table = table.take(~np.isin(table.rows, np.concatenate([total.rows for total in found])))
    return found


def _weighed(table: Table, rows: Array, chance: float, matches: Array) -> Total:
    """The sums of one column alone never take out a row that looks like any other."""
    is_marked = (table.is_named | table.is_odd)[rows].all()
    return Total(table.rows[rows].tolist(), chance if is_marked or matches.sum() > 1 else max(chance, SURE))


def _single_rows(table: Table) -> Iterator[Total]:
    """A row that is the sum of all the others."""
    values, n = table.values, len(table.rows)
    filled, holes = np.nan_to_num(values), np.isnan(values)
    sums, rarity = filled.sum(axis=0), table.rarity()
    named = np.flatnonzero(table.is_named).tolist()
    for i in {*np.abs(filled).argmax(axis=0).tolist(), *named[:1], *named[-1:]}:
        if not table.may_be_total[i]:
            continue
        parts, others = sums - filled[i], np.delete(filled, i, axis=0)
        (chance,), (matches,) = table.match(
            values[[i]], parts[None], holes.sum(0) - holes[[i]], np.array([n - 1])
        )
        # A total may count rows that the table lacks, or be older than its last rows.
        must_sum = (parts > 0) & (filled >= 0).all(axis=0) & (table.additive | ~table.additive.any())
        exceeds = (filled[i] >= parts)[must_sum]
        if table.is_named[i]:
            is_large = (filled[i] > parts / 2)[must_sum] if n > FEW else exceeds
            is_doubtful = is_large.any() and (table.additive.any() or is_large.mean() > 1 / 2)
            yield Total([table.rows[i]], 0 if np.isfinite(chance) else SURE if is_doubtful else np.inf)
        elif not np.isfinite(chance):
            stands_out = n > FEW and i in (0, n - 1) and table.is_odd[i] and table.additive.any()
            if stands_out and exceeds.any() and (exceeds & (filled[i] < 2 * parts)[must_sum]).all():
                yield Total([table.rows[i]], SURE)
        else:
            # Even in a Pareto tail of index 1, the largest is t times the next with a chance of 1 / t.
            chance *= (
                min((np.abs(others).max(axis=0)[matches] / np.abs(filled[i, matches])).max(), 1) * rarity[i]
            )
            rises = np.diff(others[:, matches], axis=0)
            if i in (0, n - 1) and not ((rises >= 0).all(axis=0) | (rises <= 0).all(axis=0)).any():
                chance *= 2 / n  # at the edge, and not for being sorted
            if table.is_numbered and not (table.is_odd[i] or matches.all()):
                chance *= 100  # as the zeros of a frequency table are
            if i in (0, n - 1) and np.flatnonzero(table.labels[:, :1] == 0).tolist() == [i]:
                chance = min(chance, SURE)  # the only row with no label is in doubt, however short the table
            yield _weighed(table, [i], chance, matches)


def _marked_rows(table: Table) -> Iterator[Total]:
    """Rows with a total's name, or with no label, that together are the sum of the rest."""
    filled, holes, n = np.nan_to_num(table.values), np.isnan(table.values), len(table.rows)
    for marked in (table.is_named, table.is_odd):
        if 2 <= marked.sum() <= 2 * n / 3 and table.may_be_total[marked].all():
            # Subtotals and their total count each row twice.
            total = filled[marked].sum(axis=0) / np.array([[1], [2], [3]])
            chances, matches = table.match(
                total, filled[~marked].sum(0), holes[~marked].sum(0), np.full(3, n)
            )
            weight = 10 * SURE if marked is table.is_named else 10
            yield _weighed(table, marked, chances.min() * weight, matches[chances.argmin()])


def _levels(table: Table) -> Iterator[Total]:
    """Rows with a label such as 'Both sexes', which are the sum of the others for each of a second label."""
    filled, holes = np.nan_to_num(table.values), np.isnan(table.values)
    for codes, groups in permutations(table.labels.T, 2):
        levels, sizes = np.unique(codes, return_counts=True)
        levels = levels[(sizes > 1) & (sizes <= len(codes) / 3)]
        for level in levels if len(levels) <= MAX_LEVELS else ():
            members = codes == level
            if not table.may_be_total[members].all():
                continue
            if not (np.abs(filled[members].sum(0) * 2 - filled.sum(0)) < table.steps / 2).any():
                continue
            total, parts, hidden, first = np.zeros((4, groups.max() + 1, filled.shape[1]))
            np.add.at(total, groups[members], filled[members])
            np.add.at(parts, groups[~members], filled[~members])
            np.add.at(hidden, groups[~members], holes[~members])
            first[groups[~members]] = filled[~members]
            n_parts, used = np.bincount(groups[~members], minlength=len(total)), total.any(axis=1)
            is_plain = np.abs(first * n_parts[:, None] - total) < table.steps / 2
            sums = total[used], parts[used], hidden[used], n_parts[used]
            matches = table.match(*sums)[1].all(
                axis=0
            )  # a column that sums only here and there does so by chance
            chances = table.match(*sums, is_plain[used] | ~matches)[0]
            if np.isfinite(chances).all():
                yield _weighed(table, members, np.unique(chances.clip(max=1)).prod() * 100, matches)


def _runs(table: Table) -> Iterator[Total]:
    """Subtotals: a chain of rows, each the sum of those between it and the one before."""
    n, filled, rarity = len(table.rows), np.nan_to_num(table.values), table.rarity()
    sums, holes, nonzero = (
        np.cumsum(np.pad(x, [(1, 0), (0, 0)]), 0) for x in (filled, np.isnan(table.values), filled != 0)
    )
    leads = (filled >= 0).all(axis=0) & (table.additive | ~table.additive.any())
    for lead in np.flatnonzero(leads)[:4]:
        before, slack = sums[:-1, lead] - filled[:, lead], table.steps[lead] / 2
        starts = np.searchsorted(sums[:, lead], before - slack)
        ends = np.flatnonzero(
            (sums[starts, lead] < before + slack) & (starts < np.arange(n)) & table.may_be_total
        )
        ends = ends[filled[ends, lead] > 0]
        starts = starts[ends]
        parts, hidden, n_parts = (running[ends] - running[starts] for running in (sums, holes, nonzero))
        is_plain = (n_parts < 2) | (np.abs(filled[ends - 1] * n_parts - filled[ends]) < table.steps / 2)
        chances, matches = table.match(table.values[ends], parts, hidden, ends - starts, is_plain)
        costs = np.log(
            chances * rarity[ends] * 1.1
        )  # a link with no evidence may join a chain, but not end it
        chains = list(_chains(starts, ends, costs))
        is_throughout = sum(ends[chain[-1]] + 1 - starts[chain[0]] for chain in chains) > n / 2
        for chain in (chain for chain in chains if is_throughout or (rarity[ends[chain]] < 1).all()):
            # A pattern that repeats, such as doses of 10, 20 and 30, is evidence only once.
            distinct = {filled[ends[link], lead]: costs[link] for link in chain}
            is_whole = len(chain) > 1 and starts[chain[0]] < 2 and ends[chain[-1]] > n - 3
            chance = np.exp(sum(distinct.values())) * (10 if is_whole else 100 * n)
            is_named = matches[chain].sum() > 1 and table.is_named[ends[chain]].all()
            yield _weighed(
                table, ends[chain], chance * (DOUBTFUL if is_named else 1), matches[chain].any(axis=0)
            )


def _chains(starts: Array, ends: Array, costs: Array) -> Iterator[list[int]]:
    """Links that follow end to start, in chains that share no row, the least likely first."""
    best: dict[
        int, tuple[float, int | None]
    ] = {}  # by link: the cost of the best chain to it, and the link before
    ending: dict[int, int] = {}
    for link in np.flatnonzero(np.isfinite(costs)).tolist():
        before = ending.get(starts[link] - 1)
        so_far = 0.0 if before is None else best[before][0]
        best[link] = (costs[link] + so_far, before) if so_far < 0 else (costs[link], None)
        ending[ends[link]] = link
    taken = np.zeros(ends.max(initial=0) + 1, bool)
    for last in sorted(
        (link for link in best if best[link][0] < np.log(DOUBTFUL)), key=lambda link: best[link][0]
    ):
        if taken[ends[last]]:
            continue
        chain = [last]
        while (before := best[chain[-1]][1]) is not None:
            chain.append(before)
        if not (span := taken[starts[chain[-1]] : ends[last] + 1]).any():
            span[:] = True
            yield chain[::-1]
