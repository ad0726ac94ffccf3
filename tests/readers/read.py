"""Reads a file with a library that is not ours, and prints what it found as JSON."""

import json
import sys
from pathlib import Path

from batches import rows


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


def perfetto(path: Path) -> object:
    """Each process's name, pid and tracks. A track has counter values, or slices of name, begin and end."""
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    packets = Trace.FromString(path.read_bytes()).packet
    tracks = {
        each.track_descriptor.uuid: each.track_descriptor for each in packets if each.HasField("track_descriptor")
    }
    found = {
        uuid: {"name": track.process.process_name, "pid": track.process.pid, "tracks": {}}
        for uuid, track in tracks.items()
        if track.HasField("process")
    }
    for packet in sorted((each for each in packets if each.HasField("track_event")), key=lambda each: each.timestamp):
        event, track = packet.track_event, tracks[packet.track_event.track_uuid]
        entries = found[track.parent_uuid]["tracks"].setdefault(track.name, [])
        assert track.HasField("counter") == (event.type == TrackEvent.TYPE_COUNTER)
        if event.type == TrackEvent.TYPE_COUNTER:
            entries.append(event.double_counter_value)
        elif event.type == TrackEvent.TYPE_SLICE_END:
            next(entry for entry in reversed(entries) if len(entry) == 2).append(packet.timestamp)
        else:
            entries.append([event.name, packet.timestamp])
    return list(found.values())


if __name__ == "__main__":
    path = Path(sys.argv[1])
    json.dump({".msgpack": message, ".pftrace": perfetto}.get(path.suffix, table)(path), sys.stdout, default=rows)
