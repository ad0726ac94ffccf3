"""Reads a file with a library that is not ours, and prints what it found as JSON."""

import json
import sys
from pathlib import Path


def table(path: Path) -> object:
    import pyarrow.ipc
    import pyarrow.parquet

    is_parquet = path.suffix == ".parquet"
    found = pyarrow.parquet.read_table(path) if is_parquet else pyarrow.ipc.open_file(path).read_all()
    found.validate(full=True)
    types = {field.name: str(field.type) for field in found.schema}
    columns = [column.cast("int64") if pyarrow.types.is_timestamp(column.type) else column for column in found]
    return {"types": types, "rows": pyarrow.table(columns, names=found.column_names).to_pylist()}


def message(path: Path) -> object:
    import msgpack

    return msgpack.unpackb(path.read_bytes(), strict_map_key=False)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    json.dump(message(path) if path.suffix == ".msgpack" else table(path), sys.stdout)
