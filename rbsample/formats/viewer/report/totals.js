// Adds up the samples that the reader's choices leave, and finds a search's matches among them.

// Calls `visit` with each run that `choice` leaves, and the part of its time that lies in the chosen range.
function eachChosenRun(profile, { mode, state, tag, threads, range, operation, instance }, visit) {
  const { runs, instances } = profile;
  const statusCounts = profile.modes[mode];
  const wantedState = STATES.findIndex(({ name }) => name === state);
  const labelSets = tag && new Set(tag.labels);
  const [from, to] = range ?? [0, Infinity];
  for (let run = 0; run < runs.start.length; run++) {
    if (!statusCounts[runs.status[run]] || (state && runs.state[run] !== wantedState)) continue;
    if (threads.size && !threads.has(runs.thread[run])) continue;
    if (labelSets && !labelSets.has(runs.labels[run])) continue;
    if (instance && runs.instance[run] !== instance.number) continue;
    if (operation && instances[runs.instance[run] - 1]?.operation !== operation) continue;
    const inside = Math.min(runs.start[run] + runs.duration[run], to) - Math.max(runs.start[run], from);
    if (inside > 0) visit(run, inside);
  }
}

class Totals {
  constructor(profile, choice) {
    Object.assign(this, { profile, choice });
    const { parent } = profile.stacks;
    this.self = new Float64Array(parent.length); // by stack, in the profile's unit of time
    this.samples = 0;
    this.addRuns();
    this.total = this.self.slice();
    for (let stack = parent.length - 1; stack > ROOT; stack--) this.total[parent[stack]] += this.total[stack];
    this.whole = this.total[ROOT];
  }

  // As eachChosenRun, and with the stack that the run is shown with.
  eachRun(visit) {
    const { runs } = this.profile;
    const stackOf = { app: runs.appStack, blame: runs.blameStack }[this.choice.frames] ?? runs.stack;
    eachChosenRun(this.profile, this.choice, (run, time) => visit(run, time, stackOf[run]));
  }

  addRuns() {
    const { runs } = this.profile;
    this.eachRun((run, time, stack) => {
      this.self[stack] += time;
      this.samples += (runs.samples[run] * time) / runs.duration[run];
    });
  }

  share(time) {
    return formatShare(time, this.whole);
  }

  // A profile without a clock, such as collapsed text, has only counts.
  amount(time) {
    if (this.profile.timed) return secondsOf(this.profile, time);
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

  // For each stack, the row of Hot lines that has its self time. That is the innermost line, since a C method or
  // the GC has none. A stack with no line at all gets a row for its method, numbered after the lines.
  get lineOfSelf() {
    if (this.innermost) return this.innermost;
    const { stacks, lines } = this.profile;
    const innermost = (this.innermost = stacks.line.slice());
    for (let stack = 1; stack < innermost.length; stack++) {
      if (innermost[stack] !== NONE) continue;
      const caller = innermost[stacks.parent[stack]];
      innermost[stack] = caller !== NONE && caller < lines.length ? caller : lines.length + stacks.method[stack];
    }
    return innermost;
  }

  get byLine() {
    if (this.lineRows) return this.lineRows;
    const { stacks, lines, methods } = this.profile;
    const { lineOfSelf } = this;
    const keyOf = stacks.line.map((line, stack) => (lineOfSelf[stack] >= lines.length ? lineOfSelf[stack] : line));
    const rows = this.tally(keyOf, lineOfSelf, lines.length + methods.length);
    for (const row of rows.values()) if (row.id >= lines.length && !row.self) rows.delete(row.id);
    return (this.lineRows = rows);
  }

  // The lines of one method. Self and total mean what they do for the method, so they add up to its figures.
  linesOf(method) {
    const { stacks, lines } = this.profile;
    const keyOf = stacks.line.map((line, stack) => (stacks.method[stack] === method ? line : NONE));
    return this.tally(keyOf, keyOf, lines.length);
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
}

// The stacks that a search matches, by the name, file or line of a frame. If no code matches, then the samples
// whose operation or tag does, which are marked where they ended.
class Matches {
  constructor(totals, query) {
    Object.assign(this, { totals, query });
    const { stacks, frames, files, methods, lines } = totals.profile;
    const byFile = files.map(({ path }) => query.matches(path));
    const isAt = ({ file, line }) => query.matchesLine(files[file].path, line);
    const byMethod = methods.map((method) => query.matches(method.name) || byFile[method.file] || isAt(method));
    const byLine = lines.map(isAt);
    const byFrame = frames.map(([method, line]) => byMethod[method] || byLine[line]);

    const count = stacks.parent.length;
    this.onTop = new Uint8Array(count); // by stack: its top frame matches
    this.outermost = new Uint32Array(count); // how many frames from the top its outermost match is, counting from 1
    this.timeAbove = new Float64Array(count); // the time with a match in the stacks that go on from it
    this.methods = new Set(); // those with a sampled frame that matches
    for (let stack = 1; stack < count; stack++) {
      if (!totals.total[stack]) continue;
      if (byFrame[stacks.frame[stack]]) {
        this.onTop[stack] = 1;
        this.methods.add(stacks.method[stack]);
      }
      const callers = this.outermost[stacks.parent[stack]];
      this.outermost[stack] = callers ? callers + 1 : this.onTop[stack];
    }
    this.labelled = new Float64Array(count); // the part of its self time whose operation or tag matches
    if (!query.code.size) this.addLabelled();
    for (let stack = count - 1; stack > ROOT; stack--) {
      this.timeAbove[stacks.parent[stack]] += this.onTop[stack] ? totals.total[stack] : this.timeAbove[stack] + this.labelled[stack];
    }
    this.time = this.timeAbove[ROOT];
  }

  addLabelled() {
    const { profile } = this.totals;
    const isMatch = runMatcher(profile, this.query);
    this.totals.eachRun((run, time, stack) => {
      if (!isMatch(run)) return;
      this.labelled[stack] += time;
      this.methods.add(profile.stacks.method[stack]);
    });
  }

  has(box) {
    return box.isMatch(this);
  }

  hasBelow(box) {
    return box.hasMatchBelow(this);
  }

  shareIn(box) {
    return formatShare(box.matchedTime(this), box.total);
  }

  // The rows of Hot lines: the lines that match, and those that called a match which has no line of its own.
  // If no line called it either, as with a folded gem at the root, then the lines that ran inside it.
  get lines() {
    const { lineOfSelf, byLine, self } = this.totals;
    const rowsOf = (isWanted) => new Set(lineOfSelf.filter((row, stack) => isWanted(stack) && byLine.has(row)));
    const direct = rowsOf((stack) => this.onTop[stack] || this.labelled[stack]);
    return direct.size ? direct : rowsOf((stack) => self[stack] && this.outermost[stack]);
  }
}
