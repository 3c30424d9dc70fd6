// The Operations tab: requests, jobs and tests by name, the instances of one name, and where their time went.

// By the words of profile/analysis/operations/activity.py.
const ACTIVITY_COLOURS = {
  Ruby: "var(--running)",
  database: "var(--database)",
  "pool wait": "var(--pool)",
  "other I/O": "var(--waiting)",
  "GVL wait": "var(--gvl-wait)",
  GC: "var(--gc)",
  "CPU wait": "var(--cpu-wait)",
};

const HOLD_UPS = ["GVL wait", "GC", "CPU wait"]; // causes that no line or query tells of

class OperationsPane {
  // `selectInstance` makes the whole report show one instance.
  constructor(profile, address, selectInstance) {
    Object.assign(this, { profile, address });
    const split = { title: "Spent in", className: "split-column", value: (row) => row.times[0] / row.total, cell: (row) => this.splitCell(row) };
    const pickName = (id, gesture) => address.set({ name: id, instance: "" }, gesture);
    this.names = new SortableTable(byId("operations"), [
      textColumn("Operation", "name", (row) => row.operation.name + (row.cutOff ? ` (${formatCount(row.cutOff)} cut off)` : ""), (row) => row.operation.colour),
      numberColumn("Seen", (row) => row.instances.length, (row) => formatCount(row.instances.length),
        "Operations shorter than a tick are sampled, not counted", "number short"),
      numberColumn("Total", (row) => row.total, (row) => secondsOf(profile, row.total)),
      numberColumn("Median", (row) => row.median.duration, (row) => durationOf(profile, row.median)),
      numberColumn("Longest", (row) => row.longest.duration, (row) => durationOf(profile, row.longest)),
      split,
    ], address, { pick: pickName, visit: (id) => pickName(id, "rows"), sortBy: 2 });

    const hasAllocations = profile.instances.some(({ allocated }) => allocated !== null);
    const allocations = numberColumn("Objects", ({ instance }) => instance.allocated ?? -1,
      ({ instance }) => (instance.allocated === null ? "" : `~${formatRoughly(instance.allocated)}`), "An estimate of the objects allocated");
    this.instances = new SortableTable(byId("instances"), [
      textColumn("Instance", "name", ({ instance }) => `#${instance.key} ${instance.detail}${instance.cutOff ? " (cut off)" : ""}`),
      numberColumn("Start", ({ instance }) => instance.start, ({ instance }) => `${(instance.start * profile.secondsPerUnit).toFixed(2)} s`),
      numberColumn("Duration", ({ instance }) => instance.duration, ({ instance }) => durationOf(profile, instance), "", "number wide"),
      ...(hasAllocations ? [allocations] : []),
      split,
    ], address, { pick: (id) => selectInstance(profile.instances[id - 1]), sortBy: 2 });
  }

  // An operation's time is that of all its states and tags. So the mode and the state don't apply here, and a
  // tag or a search chooses whole instances.
  show({ general: { tag, threads, range }, instance }, query) {
    const filters = ["tag", "threads", "range"].map((name) => this.address.get(name)).join("\n");
    const isStale = filters !== this.filters || query !== this.query;
    if (filters !== this.filters) {
      this.choice = { mode: "wall", threads, range };
      this.rows = this.tally(this.choice);
    }
    Object.assign(this, { filters, query });
    if (isStale) {
      const labels = new Set(tag?.labels);
      const tests = [tag && ((run) => labels.has(this.profile.runs.labels[run])), query && runMatcher(this.profile, query)];
      this.listed = tests.filter(Boolean).reduce((rows, test) => this.withRun(rows, test), this.rows);
      this.names.show(this.byName(this.listed));
    }
    this.names.resort();
    this.instances.resort();

    const named = (id) => this.names.rows.find((row) => row.id === id);
    const costliest = this.names.rows.reduce((a, b) => ((b.total - a.total || a.id - b.id) > 0 ? b : a), this.names.rows[0]);
    const group = named(instance?.operation.id) ?? named(parseInt(this.address.get("name"))) ?? costliest;
    if (group === this.group && instance === this.instance && !isStale) return;
    if (group !== this.group) {
      this.instances.show([...(group?.instances ?? [])]);
      byId("instances").scrollTop = 0;
    }
    this.names.mark(group?.id, group !== this.group);
    this.instances.mark(instance?.number, true);
    Object.assign(this, { group, instance });
    byId("operation-detail").replaceChildren(...(instance ? this.describeInstance(instance) : group ? this.describeGroup(group) : []));
    byId("operation-detail").scrollTop = 0;
  }

  // Those of `rows` that have a run which passes `test`.
  withRun(rows, test) {
    const numbers = new Set();
    eachChosenRun(this.profile, this.choice, (run) => test(run) && numbers.add(this.profile.runs.instance[run]));
    return rows.filter(({ id }) => numbers.has(id));
  }

  // A row for each instance that has samples.
  tally(choice) {
    const { runs, instances, activities } = this.profile;
    const rows = [];
    eachChosenRun(this.profile, choice, (run, time) => {
      const id = runs.instance[run];
      if (!id) return;
      const row = (rows[id] ??= { id, instance: instances[id - 1], total: 0, times: activities.map(() => 0) });
      row.total += time;
      row.times[runs.activity[run]] += time;
    });
    return rows.filter(Boolean);
  }

  byName(rows) {
    return Array.from(Map.groupBy(rows, ({ instance }) => instance.operation), ([operation, instances]) => {
      const ordered = instances.map(({ instance }) => instance).sort((a, b) => a.duration - b.duration);
      const [below, above] = [Math.floor, Math.ceil].map((round) => ordered[round((ordered.length - 1) / 2)]);
      return {
        id: operation.id, operation, instances,
        total: totalOf(instances),
        times: this.profile.activities.map((_, activity) => instances.reduce((sum, row) => sum + row.times[activity], 0)),
        median: { duration: (below.duration + above.duration) / 2, cutOff: below.cutOff || above.cutOff },
        longest: ordered.at(-1),
        cutOff: ordered.filter(({ cutOff }) => cutOff).length,
      };
    });
  }

  get matchedShare() {
    const count = this.names.rows.reduce((sum, row) => sum + row.instances.length, 0);
    return count ? `Matched ${counted(count, "instance")}` : "";
  }

  goToMatch() {
    this.names.focusRow(0);
  }

  focus() {
    (this.instance ? this.instances : this.names).focus();
  }

  // [name, time] for each activity that `row` spent time in.
  activitiesOf(row) {
    return this.profile.activities.map((name, activity) => [name, row.times[activity]]).filter(([, time]) => time);
  }

  splitCell(row) {
    const activities = this.activitiesOf(row);
    const parts = activities.map(([name, time]) => {
      const part = element("span");
      Object.assign(part.style, { flexGrow: (100 * time) / row.total, background: ACTIVITY_COLOURS[name] });
      return part;
    });
    const title = activities.map(([name, time]) => `${name} ${formatShare(time, row.total)}`).join(", ");
    return element("td", { title }, element("div", { className: "split-bar", role: "img", ariaLabel: title }, ...parts));
  }

  describeGroup(group) {
    const { id, name, kind } = group.operation;
    const only = { operation: id, mode: "", state: "", tag: "" };
    const numbers = new Set(group.instances.map((row) => row.id));
    const draw = button("draw", "Flamegraph", "Of all these instances, with their waits", () => this.address.set({ tab: "", ...only }));
    const facts = [`${counted(group.instances.length, kind)} seen. Short ones are sampled, not counted.`];
    return this.describe(name, draw, facts, group, this.costs(this.choice, numbers, only));
  }

  describeInstance(instance) {
    const whole = { mode: "wall", threads: new Set(), instance };
    const only = Object.fromEntries(INSTANCE_MENUS.map((name) => [name, ""]));
    const draw = button("draw", "Flamegraph", "Of this instance, with its waits", () => this.address.set({ tab: "", ...only }));
    const costs = this.costs(whole, new Set([instance.number]), only);
    return this.describe(instance.operation.name, draw, linesOfInstance(this.profile, instance), this.tally(whole)[0], costs);
  }

  // The likely causes come first, since a small window shows little more.
  describe(name, draw, facts, row, { lines, queries, calls, waits, holders }) {
    const [wait] = [...queries, ...calls, ...waits].sort((a, b) => b.time - a.time);
    const activities = this.activitiesOf(row).map(([text, time]) => ({ text, time, colour: ACTIVITY_COLOURS[text] }));
    const [most] = activities.toSorted((a, b) => b.time - a.time);
    const list = (title, id, entries) => costList(this.profile, title, id, entries, row.total);
    const holder = most.text === "GVL wait" && holders[0] && { ...holders[0], text: `GVL held by ${holders[0].text}` };
    return [
      element("div", { className: "heading" }, element("h2", {}, name), draw),
      ...list("", "costliest", [HOLD_UPS.includes(most.text) && most, holder, lines[0], wait].filter(Boolean)),
      ...facts.map((fact) => element("p", {}, fact)),
      ...list("Spent in", "activities", activities),
      ...list("The app's lines", "blamed", lines),
      ...list("Queries", "queries", queries),
      ...list("Calls", "calls", calls),
      ...list("Waited on", "waits", waits),
      ...list("The GVL was held by", "holders", holders),
    ];
  }

  // Lists of {text, time, open} for the instances of `numbers`. `only` makes the other tabs show the same samples.
  costs(choice, numbers, only) {
    const { profile } = this;
    const { runs } = profile;
    const [byStack, query, call, waits_on, GVL] = Array.from({ length: 5 }, () => new Map());
    eachChosenRun(profile, choice, (run, time) => {
      // Waiting for a CPU is the fault of no line.
      if (numbers.has(runs.instance[run]) && STATES[runs.state[run]].name !== "cpu-wait") addCost(byStack, runs.blameStack[run], time);
    });
    const byKind = { query, call, waits_on, GVL };
    eachChosenWait(profile, choice, ({ kind, text, line }, run, time) => {
      if (kind && numbers.has(runs.instance[run])) addCost(byKind[kind], line ? `${text} at ${line}` : text, time);
    });
    const [queries, calls, waits, holders] = Object.values(byKind).map(costliestOf);
    return { lines: costliestOf(linesOfStacks(profile, this.address, byStack, only)), queries, calls, waits, holders };
  }
}

// What is told of an instance under its name.
function linesOfInstance(profile, instance) {
  const { key, detail, start, thread, allocated, beganEarlier, unfinished, cutOff } = instance;
  return [
    `#${key} ${detail}`,
    `${durationOf(profile, instance)} from ${(start * profile.secondsPerUnit).toFixed(2)} s, on ${profile.threads[thread].name}`,
    beganEarlier && "It was already under way when first seen.",
    unfinished && "It was still under way when last seen.",
    cutOff && "It was cut off: its process died before it could finish.",
    allocated !== null && `Allocated about ${formatRoughly(allocated)} objects.`,
  ].filter(Boolean);
}
