// The Waits tab: each query, call and other wait across all operations, and each holder of the GVL.

const WHOLE_RUN = 1000; // of a row's `part`
const WAIT_KINDS = { query: "query", call: "call", waits_on: "wait", "": "wait", GVL: "GVL held by" };

const waitIdOf = (profile, text) => profile.waits.find((wait) => text && wait.text === text)?.id;

// Calls `visit` with each wait of the runs that `choice` leaves, its run and its time.
function eachChosenWait(profile, choice, visit) {
  const { waits, waitRows: { run: runOf, wait, part } } = profile;
  let row = 0;
  eachChosenRun(profile, choice, (run, time) => {
    while (runOf[row] < run) row++;
    for (; runOf[row] === run; row++) visit(waits[wait[row]], run, (time * part[row]) / WHOLE_RUN);
  });
}

class WaitsPane {
  constructor(profile, address) {
    Object.assign(this, { profile, address });
    const share = (row) => meterCell(formatShare(row.total, this.whole), row.total / this.whole);
    const pick = (id, gesture) => address.set({ wait: id }, gesture);
    this.table = new SortableTable(byId("waits-list"), [
      { title: "Share", hint: "Of all these waits", className: "number", value: (row) => row.total, cell: share },
      numberColumn("Total", (row) => row.total, (row) => secondsOf(profile, row.total)),
      textColumn("Kind", "kind", (row) => WAIT_KINDS[row.wait.kind]),
      textColumn("Waited for", "name", (row) => shortened(row.wait.text) || "(not known)"),
    ], address, { pick, visit: (id) => pick(id, "rows") });
  }

  // Most modes leave waits out, so the mode and the state don't apply here.
  show(choice, query) {
    const isStale = choice !== this.choice || query !== this.query;
    Object.assign(this, { choice, query });
    if (isStale) {
      const rows = this.tally();
      this.whole = totalOf(rows);
      this.table.show(query ? rows.filter((row) => row.isMatch) : rows);
    }
    this.table.resort();
    const { rows } = this.table;
    const costliest = rows.reduce((a, b) => ((b.total - a.total || a.id - b.id) > 0 ? b : a), rows[0]);
    const row = rows.find(({ id }) => id === parseInt(this.address.get("wait"))) ?? costliest;
    if (row === this.row && !isStale) return;
    this.row = row;
    this.table.mark(row?.id, true);
    byId("wait-detail").replaceChildren(...(row ? this.describe(row) : []));
  }

  tally() {
    const { profile, query } = this;
    const { runs, instances } = profile;
    const matches = query && runMatcher(profile, query);
    const rows = new Map();
    eachChosenWait(profile, { ...this.choice, mode: "wall", state: "" }, (wait, run, time) => {
      const { id } = wait;
      if (!rows.has(id)) rows.set(id, { id, wait, total: 0, operations: new Map(), stacks: new Map(), held: new Map() });
      const row = rows.get(id);
      row.total += time;
      row.isMatch ||= query && (matches(run) || query.labels.has(wait.text));
      addCost(row.operations, instances[runs.instance?.[run] - 1]?.operation.name ?? "(outside any)", time);
      addCost(row.stacks, runs.blameStack[run], time);
      if (wait.line) addCost(row.held, wait.line, time);
    });
    return [...rows.values()];
  }

  describe({ wait: { kind, text }, total, operations, stacks, held }) {
    const { profile, address } = this;
    const prefix = this.choice.instance ? "instance-" : "";
    const only = { [`${prefix}mode`]: "wall", [`${prefix}state`]: kind === "GVL" ? "gvl-wait" : "" };
    if (kind && kind !== "GVL") only[`${prefix}tag`] = `${kind}=${text}`;
    const draw = kind && button("draw", "Flamegraph", "Of the code that waited", () => address.set({ tab: "", ...only }));
    const list = (title, id, costs) => costList(profile, title, id, costliestOf(costs), total);
    return [
      element("div", { className: "heading" }, element("h2", {}, text || "(not known)"), draw),
      ...list("It held the GVL at", "held-at", held),
      ...list("Operations that waited", "waiters", operations),
      ...list("The app's lines that waited", "waited-at", linesOfStacks(profile, address, stacks, only)),
    ];
  }

  get matchedShare() {
    return this.table.rows.length ? `Matched ${counted(this.table.rows.length, "wait")}` : "";
  }

  goToMatch() {
    this.table.focusRow(0);
  }

  focus() {
    this.table.focus();
  }
}
