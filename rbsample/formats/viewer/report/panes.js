// The Methods and Hot lines tabs: a table, and beside it the details and the source of its chosen row.

const NEIGHBOURS_SHOWN = 8;
const LINES_AROUND_METHOD = 2;

// The usual order of the tables. Its first row is shown until one is chosen, however the table is sorted.
const isHotter = (a, b) => (a.self - b.self || a.total - b.total || b.id - a.id) > 0;

class TablePane {
  // The address holds the id of the chosen row under `name`.
  constructor(profile, list, detail, address, name) {
    Object.assign(this, { profile, list, detail, address, name });
    this.neighbourTables = {};
    this.currentTotals = () => this.totals;
    this.table = new SortableTable(list, this.columns(), address, {
      pick: (id) => address.set({ [name]: id }),
      visit: (id) => address.set({ [name]: id }, "rows"),
    });
  }

  show(totals, matches) {
    const isStale = totals !== this.totals || matches !== this.matches;
    if (matches?.query !== this.matches?.query) this.list.scrollTop = 0;
    Object.assign(this, { totals, matches });
    const picked = this.rows().get(parseInt(this.address.get(this.name)));
    const hasMoved = picked?.id !== this.pickedId;
    this.pickedId = picked?.id;
    for (const table of [this.table, ...Object.values(this.neighbourTables)]) table.resort();
    if (!isStale && !hasMoved) return;
    // The chosen row is listed whether it matches or not, since a caller that one follows need not.
    const wanted = matches && this.matchingIds();
    const isExtra = picked && wanted && !wanted.has(picked.id);
    if (isStale || isExtra || this.hasExtra) {
      this.table.show([...this.rows().values()].filter((row) => !wanted || wanted.has(row.id) || row === picked));
    }
    this.hasExtra = isExtra;
    const row = picked ?? this.table.rows.reduce((a, b) => (isHotter(b, a) ? b : a), this.table.rows[0]);
    this.table.mark(row?.id, Boolean(picked) || hasMoved);
    this.showDetail(row);
  }

  showDetail(row) {
    const { detail } = this;
    detail.replaceChildren(...(row ? this.describe(row) : []));
    const current = detail.querySelector(".current");
    const below = current ? current.getBoundingClientRect().top - detail.getBoundingClientRect().top : 0;
    detail.scrollTop = current ? detail.scrollTop + below - detail.clientHeight / 2 : 0;
  }

  get matchedShare() {
    return this.matches?.time ? `Matched ${this.totals.share(this.matches.time)}` : "";
  }

  goToMatch() {
    this.table.focusRow(0);
  }

  focus() {
    this.table.focus();
  }

  nameColumn(methodOf) {
    const method = (row) => this.profile.methods[methodOf(row)];
    return textColumn("Method", "name", (row) => method(row).name, (row) => method(row).colour);
  }

  summary(row, place) {
    return [
      element("h2", {}, this.profile.methods[this.methodOf(row)].name),
      element("p", {}, place),
      element("p", { className: "figures" }, `Self ${this.totals.describe(row.self)}, total ${this.totals.describe(row.total)}`),
    ];
  }
}

class MethodsPane extends TablePane {
  rows() {
    return this.totals.byMethod;
  }

  matchingIds() {
    return this.matches.methods;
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
      textColumn("Place", "place optional", (row) => this.placeOf(row)),
    ];
  }

  describe(row) {
    const { callers, callees } = this.totals.neighbours(row.id);
    this.neighbourTables = {};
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
    const pick = (method) => this.follow(method, id);
    this.neighbourTables[id] = new SortableTable(holder, columns, this.address, { pick, page: NEIGHBOURS_SHOWN });
    this.neighbourTables[id].show(rows);
    return [element("h3", {}, title), holder];
  }

  // The focus stays in the same list, so that Enter walks on up or down the calls.
  follow(method, list) {
    this.address.set({ [this.name]: method });
    (this.neighbourTables[list] ?? this.table).focus();
  }

  source(id) {
    const { lines, methods } = this.profile;
    const { file, line: defined } = methods[id];
    const rows = [...this.totals.linesOf(id).values()];
    if (!rows.length) return [];
    const numbers = rows.map((row) => lines[row.id].line);
    const first = numbers.reduce((a, b) => Math.min(a, b), defined || Infinity) - LINES_AROUND_METHOD;
    const last = numbers.reduce((a, b) => Math.max(a, b)) + LINES_AROUND_METHOD;
    const listing = sourceListing(this.totals, file, rows, NONE, (number) => first <= number && number <= last);
    return [element("h3", {}, "Source"), element("div", { className: "excerpt" }, ...listing)];
  }
}

class LinesPane extends TablePane {
  rows() {
    return this.totals.byLine;
  }

  matchingIds() {
    return this.matches.lines;
  }

  methodOf(row) {
    const { lines } = this.profile;
    return lines[row.id]?.method ?? row.id - lines.length;
  }

  placeOf(row) {
    const at = this.profile.lines[row.id];
    return at ? placeOf(this.profile, at.file, at.line) : "(no line)";
  }

  columns() {
    return [
      shareColumn("Self", "self", this.currentTotals, "Time on this line, with the C methods and GC that it set off"),
      shareColumn("Total", "total", this.currentTotals, "Time on this line and in all that it called"),
      textColumn("Line", "line", (row) => this.placeOf(row)),
      this.nameColumn((row) => this.methodOf(row)),
    ];
  }

  describe(row) {
    const { lines } = this.profile;
    const summary = this.summary(row, this.placeOf(row));
    if (!lines[row.id]) return [...summary, element("p", {}, "No frame of these stacks has a line of source.")];
    const { file, line } = lines[row.id];
    const rows = [...this.rows().values()].filter(({ id }) => lines[id]?.file === file);
    return [...summary, ...sourceListing(this.totals, file, rows, line)];
  }
}

// The lines of `file` that the report holds or that `rows` has times for, with `current` outlined.
function sourceListing(totals, file, rows, current, wanted = () => true) {
  const { files, lines } = totals.profile;
  const { source } = files[file];
  const sampled = new Map(rows.map((row) => [lines[row.id].line, row]));
  const numbers = [...new Set([...Object.keys(source).map(Number), ...sampled.keys()])].filter(wanted);
  numbers.sort((a, b) => a - b);
  const hottest = numbers.reduce((most, number) => Math.max(most, sampled.get(number)?.total ?? 0), 0);

  const cell = (tag, className, text = "") => element(tag, { className }, text);
  const listed = (tag, self, total, number, code) =>
    element("tr", {}, cell(tag, "number", self), cell(tag, "number", total), cell(tag, "number muted", number),
      cell(tag, "code", code));
  const body = element("tbody");
  numbers.forEach((number, index) => {
    if (index && numbers[index - 1] !== number - 1 && number in source) body.append(listed("td", "", "", "⋯"));
    const row = sampled.get(number);
    const [self, total] = [row?.self, row?.total].map((time) => (time ? totals.share(time) : ""));
    const line = body.appendChild(listed("td", self, total, number, source[number]));
    if (row) line.style.setProperty("--warmth", 0.07 + (0.33 * row.total) / hottest);
    line.classList.toggle("current", number === current);
  });

  const head = element("thead", {}, listed("th", "Self", "Total", "Line"));
  const table = element("table", { className: "source" }, head, body);
  if (Object.keys(source).length) return [table];
  return [element("p", {}, "This file could not be read when the report was made."), table];
}
