// The Methods and Hot lines tabs: a table, and beside it the details of its chosen row.

const NEIGHBOURS_SHOWN = 8;
const LINES_AROUND_METHOD = 2;

class TablePane {
  constructor(profile, list, detail) {
    Object.assign(this, { profile, detail });
    this.currentTotals = () => this.totals;
    this.table = new SortableTable(list, this.columns(), (id) => this.pick(id));
  }

  show(totals, matches) {
    this.totals = totals;
    const wanted = (row) => !matches || matches[this.methodOf(row)];
    const rows = this.table.show([...this.rows().values()].filter(wanted));
    this.showDetail(this.rows().has(this.picked) ? this.picked : rows[0]?.id);
  }

  pick(id) {
    this.picked = id;
    this.showDetail(id);
  }

  showDetail(id) {
    this.table.mark(id);
    this.detail.replaceChildren(...(id === undefined ? [] : this.describe(this.rows().get(id))));
    const current = this.detail.querySelector(".current");
    const below = current ? current.getBoundingClientRect().top - this.detail.getBoundingClientRect().top : 0;
    this.detail.scrollTop = current ? this.detail.scrollTop + below - this.detail.clientHeight / 2 : 0;
  }

  nameColumn(methodOf) {
    const method = (row) => this.profile.methods[methodOf(row)];
    return textColumn("Method", "name", (row) => method(row).name, (row) => method(row).colour);
  }

  summary(row, place) {
    return [
      element("h2", {}, this.profile.methods[this.methodOf(row)].name),
      element("p", {}, place),
      element("p", {}, `Self ${this.totals.describe(row.self)}, total ${this.totals.describe(row.total)}`),
    ];
  }
}

class MethodsPane extends TablePane {
  rows() {
    return this.totals.byMethod;
  }

  methodOf(row) {
    return row.id;
  }

  placeOf(row) {
    return placeOfMethod(this.profile, this.profile.methods[row.id]);
  }

  columns() {
    return [
      shareColumn("Self", "self", this.currentTotals, "Time on top of the stack"),
      shareColumn("Total", "total", this.currentTotals, "Time anywhere on the stack, recursion counted once"),
      this.nameColumn(this.methodOf),
      textColumn("Place", "place", (row) => this.placeOf(row)),
    ];
  }

  describe(row) {
    const { callers, callees } = this.totals.neighbours(row.id);
    return [
      ...this.summary(row, this.placeOf(row)),
      ...this.source(row.id),
      ...this.neighbourList("Called by", "callers", callers),
      ...this.neighbourList("Calls", "callees", callees),
    ];
  }

  neighbourList(title, id, rows) {
    if (!rows.length) return [];
    const holder = element("div", { id });
    const columns = [shareColumn("Total", "total", this.currentTotals), this.nameColumn(this.methodOf)];
    const table = new SortableTable(holder, columns, (method) => this.pick(method));
    table.limit = NEIGHBOURS_SHOWN;
    table.show(rows);
    return [element("h3", {}, title), holder];
  }

  source(id) {
    const { frames, lines, methods } = this.profile;
    const { file, line: defined } = methods[id];
    const numbers = frames.filter(([method, line]) => method === id && line !== NONE).map(([, at]) => lines[at].line);
    if (!numbers.length) return [];
    const first = numbers.reduce((a, b) => Math.min(a, b), defined || Infinity) - LINES_AROUND_METHOD;
    const last = numbers.reduce((a, b) => Math.max(a, b)) + LINES_AROUND_METHOD;
    const listing = sourceListing(this.totals, file, NONE, (number) => first <= number && number <= last);
    return [element("h3", {}, "Source"), element("div", { className: "excerpt" }, ...listing)];
  }
}

class LinesPane extends TablePane {
  rows() {
    return this.totals.byLine;
  }

  methodOf(row) {
    return this.profile.lines[row.id].method;
  }

  placeOf(row) {
    const { file, line } = this.profile.lines[row.id];
    return placeOf(this.profile, file, line);
  }

  columns() {
    return [
      shareColumn("Self", "self", this.currentTotals, "Time on this line, with the C methods and GC that it set off"),
      shareColumn("Total", "total", this.currentTotals, "Time on this line and in all that it called"),
      textColumn("Line", "place", (row) => this.placeOf(row)),
      this.nameColumn((row) => this.methodOf(row)),
    ];
  }

  describe(row) {
    const { file, line } = this.profile.lines[row.id];
    return [...this.summary(row, this.placeOf(row)), ...sourceListing(this.totals, file, line)];
  }
}
