"""Forgetting old history. Nothing else deletes what a run has published."""

from dataclasses import dataclass

from ebpipe.core.errors import require
from ebpipe.warehouse.database import Warehouse, locked, reading, writing
from ebpipe.warehouse.export import clear_killed_exports
from ebpipe.warehouse.files import delete_loose, list_as_loose, named_files
from ebpipe.warehouse.ledger import clean_scratch
from ebpipe.warehouse.quoting import identifier
from ebpipe.warehouse.views import SQL, point_views

FITS = "select count(distinct (analysis, run_id)) from history.files"


@dataclass(frozen=True)
class Pruned:
    fits: int
    freed_bytes: int
    spared_bytes: int  # of files that an open reader can still see


def prune(warehouse: Warehouse, keep: int) -> Pruned:
    """Keep each analysis's last `keep` fits and its published one, with all that they trace to."""
    require(0 <= keep < 2**31, "--keep takes a number of fits, from 0 up.")
    with reading(warehouse):  # refuses a folder that holds no warehouse, before anything is made in it
        pass
    with locked(warehouse), clean_scratch(warehouse):
        clear_killed_exports(warehouse)
        with writing(warehouse, compact=True) as connection:
            ((before,),) = connection.execute(FITS).fetchall()
            named = named_files(connection)
            analyses = connection.execute("select distinct analysis from history.files").fetchall()
            connection.execute(f"set variable keep = {keep}")
            connection.execute((SQL / "upkeep" / "prune.sql").read_text())
            ((after,),) = connection.execute(FITS).fetchall()
            for (dataset,) in connection.execute("from unused").fetchall():
                connection.execute(f"drop view if exists raw.{identifier(dataset)}")
            point_views(connection, warehouse.root, analyses=[name for (name,) in analyses])
            list_as_loose(warehouse, named - named_files(connection))
        # Only now, so that a kill at any point leaves no view without its files.
        return Pruned(before - after, *delete_loose(warehouse))
