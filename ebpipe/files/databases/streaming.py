"""From a driver's batches to a Parquet file. One thread fetches while another writes."""

import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from ebpipe.files.headers import column_names

Batches = Generator[pa.RecordBatch, None, None]  # at least one, which may be empty

EXACT = 2**53  # up to here, a double holds every whole number
# Marks text that holds numbers of no declared size, whose type is known only when all have been seen.
UNSIZED = {b"ebpipe": b"unsized numbers"}


def write_stream(
    batches: Batches, target: Path, stoppers: Sequence[Callable[[], object]], timeout: float | None
) -> int:
    try:
        with closing(_ahead(batches, stoppers, timeout)) as fetched:
            schema = _write(fetched, target)
        if unsized := [field.name for field in schema if field.metadata == UNSIZED]:
            _size_numbers(target, unsized)
        return pq.read_metadata(target).num_rows
    except BaseException:
        target.unlink(missing_ok=True)
        raise


def whole(reader: pa.RecordBatchReader, schema: pa.Schema) -> Batches:
    """A reader's batches, with the names and types of `schema`."""
    yield pa.RecordBatch.from_pylist([], schema)
    for batch in reader:
        columns = [getattr(column, "storage", column) for column in batch.columns]
        yield pa.record_batch(columns, schema.names).cast(schema)


def named(names: Sequence[str], fields: Sequence[pa.Field]) -> pa.Schema:
    return pa.schema(field.with_name(name) for name, field in zip(column_names(names), fields, strict=True))


def _write(batches: Iterator[pa.RecordBatch], target: Path) -> pa.Schema:
    schema = next(batches).schema
    # Dictionaries pay for text alone: on numbers they double the time.
    text = [field.name for field in schema if field.type == pa.string() and field.metadata != UNSIZED]
    with pq.ParquetWriter(target, schema, use_dictionary=text, store_decimal_as_integer=True) as writer:
        for batch in batches:
            if batch.num_rows:
                writer.write_batch(batch)
    return schema


def _ahead(batches: Batches, stoppers: Sequence[Callable[[], object]], timeout: float | None) -> Batches:
    """A driver that waits on a silent server cannot be interrupted, so it has a thread that can be left."""
    handed: queue.Queue[pa.RecordBatch | BaseException | None] = queue.Queue(2)
    abandoned = threading.Event()

    def fetch() -> None:
        try:
            with closing(batches):
                for batch in batches:
                    handed.put(batch)
                    if abandoned.is_set():
                        stopping.join()  # it is using the connection
                        return
            handed.put(None)
        except BaseException as error:
            handed.put(error)

    def stop() -> None:
        for stopper in stoppers:
            with suppress(Exception):  # the connection may have closed by now
                stopper()

    fetcher, stopping = (threading.Thread(target=job, daemon=True) for job in (fetch, stop))
    fetcher.start()
    try:
        while isinstance(item := handed.get(timeout=timeout), pa.RecordBatch):
            yield item
    except BaseException as error:
        stopping.start()
        abandoned.set()
        while not handed.empty():
            handed.get()
        fetcher.join(1)
        if isinstance(error, queue.Empty):
            raise TimeoutError(
                f"the server sent no rows for {timeout:g} s. If the query needs longer, raise `timeout`."
            ) from None
        raise
    if item is not None:
        raise item


def _size_numbers(target: Path, names: list[str]) -> None:
    """Whole numbers become integers, or stay text if they are too long; any others become doubles."""
    sizing = target.with_name(f"{target.name}.sizing")
    try:
        rows = pl.scan_parquet(target.replace(sizing), glob=False, hive_partitioning=False)
        text = pl.col(names)
        is_whole, fits = pl.collect_all(
            [
                rows.select(~text.str.contains(r"[.n]").any()),  # the n of nan and inf
                rows.select(text.cast(pl.Int64, strict=False).count() == text.count()),
            ],
            engine="streaming",
        )
        types = {n: pl.Int64 if fits[0, n] else pl.String if is_whole[0, n] else pl.Float64 for n in names}
        rows.cast(pl.Schema(types)).sink_parquet(target, compression="snappy")
    finally:
        sizing.unlink(missing_ok=True)
