// A job's processes, from the timeline's columns: as a list, as a tree, and in lanes.

class Processes {
  constructor({ from, to, total, units, processes: columns }) {
    this.total = total;
    this.end = from && to ? secondsBetween(from, to) : 0;
    this.units = new Map(
      units.map((unit) => [unit.unit, { ...unit, key: `${unit.unit}`, children: [], isUnit: true }]),
    );
    const byKey = new Map();
    this.list = columns.id.map((id, index) => {
      const unit = columns.unit[index];
      const process = {
        key: `${unit}.${id}`,
        unit,
        pid: columns.pid[index],
        name: columns.name[index],
        command: columns.command[index],
        start: columns.start_s[index],
        end: columns.end_s[index] ?? Math.max(this.end, columns.start_s[index]),
        isAlive: columns.end_s[index] == null,
        cpu_s: columns.cpu_s[index],
        peak_memory_bytes: columns.peak_memory_bytes[index],
        exit_code: columns.exit_code[index],
        signal: columns.signal[index],
        children: [],
      };
      (byKey.get(`${unit}.${columns.parent[index]}`) ?? this.units.get(unit))?.children.push(process);
      byKey.set(process.key, process);
      return process;
    });
    this.byStart = this.list.toSorted((one, other) => one.start - other.start);
    this.laneCount = assignLanes(this.byStart);
  }

  /** The units if there are several, or else the first processes. */
  get roots() {
    const units = [...this.units.values()];
    return units.length === 1 ? units[0].children : units;
  }
}

/** Gives each process the lowest `lane` that is free for its life, and returns how many there are. */
function assignLanes(byStart) {
  // A tree of minima over the times at which lanes fall free finds that lane in logarithmic time.
  const leaves = 2 ** Math.ceil(Math.log2(byStart.length + 1));
  const freeAt = new Float64Array(2 * leaves).fill(-Infinity);
  let count = 0;
  for (const process of byStart) {
    let node = 1;
    while (node < leaves) node = freeAt[2 * node] <= process.start ? 2 * node : 2 * node + 1;
    process.lane = node - leaves;
    count = Math.max(count, process.lane + 1);
    freeAt[node] = process.end;
    while ((node >>= 1)) freeAt[node] = Math.min(freeAt[2 * node], freeAt[2 * node + 1]);
  }
  return count;
}
