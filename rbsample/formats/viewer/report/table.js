// A table that sorts by a click on a heading, and holds a page of rows until more are asked for.
// Its rows are one tab stop, and the arrow keys move within them.

const ROWS_A_PAGE = 200;
const ROWS_A_LEAP = 10;

const TABLE_KEYS = [
  ["↑ ↓, Home, End", "move between rows"],
  ["Enter", "follow a caller or callee, or select an instance"],
];

// A column is {title, hint, className, value(row), cell(row)}. Numbers sort downwards first, and text upwards.
// A row has an `id` and a `total`.
class SortableTable {
  // `pick` gets the id of a row for a click or Enter, and `visit` that of a row which a key moved to.
  // The address holds the order under the id of `holder`, as the number of a column from 1, negative if descending.
  constructor(holder, columns, address, { pick, visit = () => {}, page = ROWS_A_PAGE, sortBy = 0 }) {
    Object.assign(this, { holder, columns, address, pick, visit, page, limit: page, rows: [] });
    this.orderName = `sort-${holder.id}`;
    this.usualOrder = -1 - sortBy;
    this.headings = columns.map((column) => {
      const sort = button("plain", column.title, column.hint ?? "", () => this.sort(column));
      return element("th", { className: column.className }, sort);
    });
    this.body = element("tbody", { onkeydown: (event) => this.press(event) });
    this.nothing = element("p", {}, "None.");
    this.more = button("more", "", "", () => this.showMore());
    const head = element("thead", {}, element("tr", {}, ...this.headings));
    holder.append(element("table", { role: "grid" }, head, this.body), this.nothing, this.more);
  }

  get wantedOrder() {
    const order = parseInt(this.address.get(this.orderName));
    return this.columns[Math.abs(order) - 1] ? order : this.usualOrder;
  }

  // Follows the order in the address.
  resort() {
    if (this.order !== this.wantedOrder) this.show(this.rows);
  }

  show(rows) {
    this.order = this.wantedOrder;
    Object.assign(this, { sortColumn: this.columns[Math.abs(this.order) - 1], descending: this.order < 0, limit: this.page });
    const { value } = this.sortColumn;
    const sign = this.descending ? -1 : 1;
    const compare = (a, b) => (a < b ? -sign : a > b ? sign : 0);
    const hadFocus = this.body.contains(document.activeElement);
    this.rows = rows.sort((a, b) => compare(value(a), value(b)) || b.total - a.total || a.id - b.id);
    const order = this.descending ? "descending" : "ascending";
    this.headings.forEach((heading, index) => (heading.ariaSort = this.columns[index] === this.sortColumn ? order : null));
    this.nothing.hidden = rows.length > 0;
    this.body.replaceChildren();
    this.fill();
    this.mark(this.markedId);
    if (hadFocus) this.focus();
  }

  fill() {
    for (const row of this.rows.slice(this.body.rows.length, this.limit)) {
      const cells = this.columns.map((column) => column.cell(row));
      this.body.append(element("tr", { tabIndex: -1, onclick: () => this.pick(row.id) }, ...cells));
    }
    this.more.hidden = this.rows.length <= this.limit;
    this.more.textContent = `Show more (${formatCount(this.rows.length - this.limit)} left)`;
  }

  sort(column) {
    const number = this.columns.indexOf(column) + 1;
    const order = column === this.sortColumn ? -this.order : column.className.includes("number") ? -number : number;
    this.address.set({ [this.orderName]: order === this.usualOrder ? "" : order });
  }

  showMore() {
    const firstNew = this.limit;
    this.limit *= 3;
    this.fill();
    this.focusRow(firstNew);
  }

  // The element of a row, which is added if it lay beyond the limit.
  lineAt(index) {
    while (index >= this.limit) this.limit *= 3;
    this.fill();
    return this.body.rows[index];
  }

  mark(id, reveal = false) {
    this.markedId = id;
    this.body.querySelector("[aria-selected]")?.removeAttribute("aria-selected");
    const index = this.rows.findIndex((row) => row.id === id);
    const line = reveal ? this.lineAt(index) : this.body.rows[index];
    if (line) line.ariaSelected = "true";
    if (reveal) line?.scrollIntoView({ block: "nearest" });
    this.setTabStop(line ?? this.body.rows[0]);
    if (line && this.body.contains(document.activeElement)) this.focus();
  }

  focus() {
    this.tabStop?.focus({ preventScroll: true });
    this.tabStop?.scrollIntoView({ block: "nearest" });
  }

  setTabStop(line) {
    if (this.tabStop) this.tabStop.tabIndex = -1;
    this.tabStop = line;
    if (line) line.tabIndex = 0;
  }

  focusRow(index) {
    this.setTabStop(this.lineAt(index));
    this.focus();
  }

  press(event) {
    const at = event.target.sectionRowIndex;
    const moveTo = (wanted) => () => {
      const index = Math.max(0, Math.min(wanted, this.rows.length - 1));
      this.focusRow(index);
      this.visit(this.rows[index].id);
    };
    handleKey(event, {
      ArrowDown: moveTo(at + 1),
      ArrowUp: moveTo(at - 1),
      PageDown: moveTo(at + ROWS_A_LEAP),
      PageUp: moveTo(at - ROWS_A_LEAP),
      Home: moveTo(0),
      End: moveTo(this.body.rows.length - 1),
      Enter: () => this.pick(this.rows[at].id),
    });
  }
}

function meterCell(text, share, title = "") {
  const made = element("td", { className: "number meter", title }, text);
  made.style.setProperty("--share", `${100 * share}%`);
  return made;
}

// `totals` is a function, because a table outlives the totals that it shows.
function shareColumn(title, field, totals, hint) {
  const cell = (row) => meterCell(totals().share(row[field]), row[field] / totals().whole, totals().describe(row[field]));
  return { title, hint, className: "number", value: (row) => row[field], cell };
}

function numberColumn(title, value, text, hint, className = "number") {
  return { title, hint, className, value, cell: (row) => element("td", { className }, text(row)) };
}

// Text that lacks room wraps, at the joints of a name or a path, so none of it is ever cut off.
function textColumn(title, className, value, colour) {
  const cell = (row) => {
    const parts = value(row).split(/(?<=::|\/)|(?=#)/).flatMap((part) => [part, element("wbr")]);
    return element("td", { className }, colour ? swatch(colour(row)) : "", ...parts);
  };
  return { title, className, value, cell };
}
