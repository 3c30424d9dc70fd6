// Adds up the samples that the mode, tag, threads and time range leave.

class Totals {
  constructor(profile, choice) {
    this.profile = profile;
    const { parent } = profile.stacks;
    this.self = new Float64Array(parent.length); // by stack, in the profile's unit of time
    this.samples = 0;
    this.addRuns(choice);
    this.total = this.self.slice();
    for (let stack = parent.length - 1; stack > ROOT; stack--) this.total[parent[stack]] += this.total[stack];
    this.whole = this.total[ROOT];
  }

  addRuns({ mode, tag, threads, range, appOnly }) {
    const { runs, modes, tags } = this.profile;
    const stackOf = appOnly ? runs.appStack : runs.stack;
    const statusCounts = modes[mode];
    const labelSets = tag === NONE ? null : new Set(tags[tag].labels);
    const [from, to] = range ?? [0, Infinity];
    for (let run = 0; run < runs.start.length; run++) {
      if (!statusCounts[runs.status[run]]) continue;
      if (threads.size && !threads.has(runs.thread[run])) continue;
      if (labelSets && !labelSets.has(runs.labels[run])) continue;
      const start = runs.start[run];
      const duration = runs.duration[run];
      const inside = Math.min(start + duration, to) - Math.max(start, from);
      if (inside <= 0) continue;
      this.self[stackOf[run]] += inside;
      this.samples += (runs.samples[run] * inside) / duration;
    }
  }

  share(time) {
    return formatShare(time, this.whole);
  }

  // A profile without a clock, such as collapsed text, has only counts.
  amount(time) {
    if (this.profile.timed) return formatSeconds(time * this.profile.secondsPerUnit);
    return formatCount((this.samples * time) / this.whole);
  }

  describe(time) {
    return `${this.share(time)} (${this.amount(time)}${this.profile.timed ? "" : " samples"})`;
  }

  // Calls `visit` for each sampled stack whose key is not also the key of a stack beneath it,
  // which is how recursion is counted once.
  eachOutermost(keyOf, keyCount, visit) {
    const { parent, firstChild, nextSibling } = this.profile.stacks;
    const open = new Uint32Array(keyCount);
    let stack = firstChild[ROOT];
    while (stack !== ROOT) {
      const key = keyOf[stack];
      const sampled = this.total[stack] > 0;
      if (key !== NONE && open[key]++ === 0 && sampled) visit(stack, key);
      if (sampled && firstChild[stack]) {
        stack = firstChild[stack];
        continue;
      }
      for (; stack !== ROOT; stack = parent[stack]) {
        if (keyOf[stack] !== NONE) open[keyOf[stack]]--;
        if (nextSibling[stack]) break;
      }
      stack = nextSibling[stack];
    }
  }

  // A row {id, self, total} for each key that was sampled.
  tally(keyOf, selfKeyOf, keyCount) {
    const rows = new Map();
    this.eachOutermost(keyOf, keyCount, (stack, id) => {
      if (!rows.has(id)) rows.set(id, { id, self: 0, total: 0 });
      rows.get(id).total += this.total[stack];
    });
    this.self.forEach((time, stack) => {
      if (time && selfKeyOf[stack] !== NONE) rows.get(selfKeyOf[stack]).self += time;
    });
    return rows;
  }

  get byMethod() {
    const { stacks, methods } = this.profile;
    return (this.methodRows ??= this.tally(stacks.method, stacks.method, methods.length));
  }

  // Time in a frame without a line (a C method, GC) is the self time of the line that called it.
  get byLine() {
    if (this.lineRows) return this.lineRows;
    const { stacks, lines } = this.profile;
    const innermost = stacks.line.slice();
    for (let stack = 1; stack < innermost.length; stack++) {
      if (innermost[stack] === NONE) innermost[stack] = innermost[stacks.parent[stack]];
    }
    return (this.lineRows = this.tally(stacks.line, innermost, lines.length));
  }

  // The methods that call `method`, and those that it calls, as rows {id, total}.
  neighbours(method) {
    const { stacks, methods } = this.profile;
    const along = (near, far) => {
      const keyOf = stacks.parent.map((_, stack) => (near(stack) === method ? far(stack) : NONE));
      const times = new Map();
      this.eachOutermost(new Int32Array(keyOf), methods.length, (stack, id) => {
        times.set(id, (times.get(id) ?? 0) + this.total[stack]);
      });
      return Array.from(times, ([id, total]) => ({ id, total }));
    };
    const callee = (stack) => stacks.method[stack];
    const caller = (stack) => stacks.method[stacks.parent[stack]];
    return { callers: along(callee, caller), callees: along(caller, callee) };
  }

  // The time with any of the methods that `matches` marks on the stack.
  timeUnder(matches) {
    const keyOf = this.profile.stacks.method.map((method) => (matches[method] ? 0 : NONE));
    let time = 0;
    this.eachOutermost(keyOf, 1, (stack) => (time += this.total[stack]));
    return time;
  }
}
