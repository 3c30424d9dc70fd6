// The Operations tab: requests, jobs and tests by name, the instances of one name, and where their time went.

const COSTS_SHOWN = 5;

// By the words of profile/analysis/operations/activity.py.
const ACTIVITY_COLOURS = {
  Ruby: "var(--running)",
  database: "var(--database)",
  "other I/O": "var(--waiting)",
  "GVL wait": "var(--gvl-wait)",
  GC: "var(--gc)",
  "CPU wait": "var(--cpu-wait)",
};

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
    ], { pick: pickName, visit: (id) => pickName(id, "rows"), sortBy: 2 });

    const hasAllocations = profile.instances.some(({ allocated }) => allocated !== null);
    const allocations = numberColumn("Objects", ({ instance }) => instance.allocated ?? -1,
      ({ instance }) => (instance.allocated === null ? "" : `~${formatRoughly(instance.allocated)}`), "An estimate of the objects allocated");
    this.instances = new SortableTable(byId("instances"), [
      textColumn("Instance", "name", ({ instance }) => `#${instance.key} ${instance.detail}${instance.cutOff ? " (cut off)" : ""}`),
      numberColumn("Start", ({ instance }) => instance.start, ({ instance }) => `${(instance.start * profile.secondsPerUnit).toFixed(2)} s`),
      numberColumn("Duration", ({ instance }) => instance.duration, ({ instance }) => durationOf(profile, instance), "", "number wide"),
      ...(hasAllocations ? [allocations] : []),
      split,
    ], { pick: (id) => selectInstance(profile.instances[id - 1]), sortBy: 2 });
  }

  // An operation's time is that of all its states, so the mode and the state don't apply here.
  show(choice, query) {
    const { tag, threads, range } = choice;
    const filters = ["tag", "threads", "range"].map((name) => this.address.get(name)).join("\n");
    const isStale = filters !== this.filters || query !== this.query;
    if (filters !== this.filters) {
      this.choice = { mode: "wall", tag, threads, range };
      this.rows = this.tally();
    }
    Object.assign(this, { filters, query });
    if (isStale) {
      const matches = ({ instance }) => !query || query.matches(instance.operation.name) || query.matches(instance.detail);
      this.names.show(this.byName(this.rows.filter(matches)));
    }

    const named = (id) => this.names.rows.find((row) => row.id === id);
    const group = named(choice.instance?.operation.id) ?? named(parseInt(this.address.get("name"))) ?? this.names.rows[0];
    if (group !== this.group) this.instances.show([...(group?.instances ?? [])]);
    if (group === this.group && choice.instance === this.instance && !isStale) return;
    this.names.mark(group?.id, group !== this.group);
    this.instances.mark(choice.instance?.number, true);
    Object.assign(this, { group, instance: choice.instance });
    const row = group?.instances.find(({ instance }) => instance === choice.instance);
    byId("operation-detail").replaceChildren(...(row ? this.describeInstance(row) : group ? this.describeGroup(group) : []));
  }

  // A row for each instance that has samples.
  tally() {
    const { runs, instances, activities } = this.profile;
    const rows = [];
    eachChosenRun(this.profile, this.choice, (run, time) => {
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
    const draw = () => this.address.set({ tab: "", operation: id, instance: "" });
    return [
      element("h2", {}, name),
      element("p", {}, `${counted(group.instances.length, kind)} seen. Short ones are sampled, not counted.`),
      element("p", {}, button("draw", "Flamegraph", "Of all these instances, with their waits", draw)),
      ...this.costs(group, { operation: group.operation }),
    ];
  }

  describeInstance(row) {
    const { instance } = row;
    return [
      element("h2", {}, instance.operation.name),
      ...linesOfInstance(this.profile, instance).map((line) => element("p", {}, line)),
      element("p", {}, button("draw", "Flamegraph", "Of this instance, with its waits", () => this.address.set({ tab: "" }))),
      ...this.costs(row, { instance }),
    ];
  }

  costs(row, narrowing) {
    const { runs, stacks, methods, tagsOfLabels } = this.profile;
    const [byStack, byLabels, lines, queries, waits] = Array.from({ length: 5 }, () => new Map());
    const add = (times, key, time) => times.set(key, (times.get(key) ?? 0) + time);
    eachChosenRun(this.profile, { ...this.choice, ...narrowing }, (run, time) => {
      if (!this.query || row.instance || this.isListed(runs.instance[run])) {
        add(byStack, runs.blameStack[run], time);
        add(byLabels, runs.labels[run], time);
      }
    });
    for (const [top, time] of byStack) {
      const isMarked = methods[stacks.method[top]]?.kind === "marker" && stacks.parent[top] !== ROOT;
      add(lines, methods[stacks.method[isMarked ? stacks.parent[top] : top]]?.name ?? "", time);
    }
    for (const [labels, time] of byLabels) {
      const [query, wait] = ["query", "waits_on"].map((key) => tagsOfLabels[labels]?.find((tag) => tag.key === key));
      if (query ?? wait) add(query ? queries : waits, (query ?? wait).value, time);
    }
    const costliest = (times) => [...times].sort((a, b) => b[1] - a[1]).slice(0, COSTS_SHOWN);
    return [
      ...this.costList("Spent in", "activities", this.activitiesOf(row), row.total, ACTIVITY_COLOURS),
      ...this.costList("The app's lines", "blamed", costliest(lines), row.total),
      ...this.costList("Queries", "queries", costliest(queries), row.total),
      ...this.costList("Waited on", "waits", costliest(waits), row.total),
    ];
  }

  isListed(number) {
    const { operation, detail } = this.profile.instances[number - 1];
    return this.query.matches(operation.name) || this.query.matches(detail);
  }

  costList(title, id, entries, whole, colours) {
    if (!entries.length) return [];
    const text = textColumn("", "name", ([name]) => shortened(name), colours && (([name]) => colours[name]));
    const rows = entries.map((entry) =>
      element("tr", { title: entry[0] }, meterCell(formatShare(entry[1], whole), entry[1] / whole),
        element("td", { className: "number" }, secondsOf(this.profile, entry[1])), text.cell(entry)));
    return [element("h3", {}, title), element("table", { id }, element("tbody", {}, ...rows))];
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
