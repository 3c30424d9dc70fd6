// A table that sorts by a click on a heading, and holds a page of rows until more are asked for.

const ROWS_A_PAGE = 200;

// A column is {title, className, value(row), cell(row)}. Numbers sort downwards first, and text upwards.
class SortableTable {
  constructor(holder, columns, pick) {
    Object.assign(this, { holder, columns, pick, limit: ROWS_A_PAGE });
    this.sortColumn = columns[0];
    this.descending = true;
    holder.addEventListener("keydown", (event) => this.step(event));
  }

  // Returns the rows in the order shown.
  show(rows) {
    const { value } = this.sortColumn;
    const sign = this.descending ? -1 : 1;
    const compare = (a, b) => (a < b ? -sign : a > b ? sign : 0);
    this.rows = rows.sort((a, b) => compare(value(a), value(b)) || b.total - a.total || a.id - b.id);

    const head = element("thead", {}, element("tr", {}, ...this.columns.map((column) => this.heading(column))));
    const body = element("tbody", {}, ...rows.slice(0, this.limit).map((row) => this.line(row)));
    this.holder.replaceChildren(element("table", {}, head, body));
    if (!rows.length) this.holder.append(element("p", {}, "None."));
    if (rows.length > this.limit) {
      const label = `Show more (${formatCount(rows.length - this.limit)} left)`;
      this.holder.append(element("button", { className: "more", onclick: () => this.showMore() }, label));
    }
    this.mark(this.markedId);
    return this.rows;
  }

  showMore() {
    this.limit *= 3;
    this.show(this.rows);
  }

  mark(id) {
    this.markedId = id;
    this.holder.querySelectorAll("tbody tr").forEach((line, index) => {
      line.ariaSelected = String(this.rows[index].id === id);
    });
  }

  heading(column) {
    const sort = () => {
      this.descending = column === this.sortColumn ? !this.descending : column.className === "number";
      this.sortColumn = column;
      this.show(this.rows);
    };
    const button = element("button", { className: "plain", onclick: sort }, column.title);
    const heading = element("th", { className: column.className, title: column.hint ?? "" }, button);
    if (column === this.sortColumn) heading.ariaSort = this.descending ? "descending" : "ascending";
    return heading;
  }

  line(row) {
    const cells = this.columns.map((column) => column.cell(row));
    return element("tr", { tabIndex: 0, onclick: () => this.pick(row.id) }, ...cells);
  }

  step(event) {
    const { key, target } = event;
    const line = { ArrowDown: target.nextSibling, ArrowUp: target.previousSibling, Enter: target }[key];
    if (target.tagName !== "TR" || !line) return;
    event.preventDefault();
    line.focus();
    line.click();
  }
}

// `totals` is a function, because a table outlives the totals that it shows.
function shareColumn(title, field, totals, hint) {
  const cell = (row) => {
    const made = element("td", { className: "number meter" }, totals().share(row[field]));
    made.title = totals().describe(row[field]);
    made.style.setProperty("--share", `${(100 * row[field]) / totals().whole}%`);
    return made;
  };
  return { title, hint, className: "number", value: (row) => row[field], cell };
}

function textColumn(title, className, value, colour) {
  const cell = (row) => {
    // A lack of room takes from the modules and folders, and spares the method and the file.
    const text = value(row);
    const split = Math.max(0, className === "place" ? text.lastIndexOf("/") : text.lastIndexOf("::"));
    const parts = [text.slice(0, split), text.slice(split)].map((part) => element("span", {}, part));
    const holder = element("div", { className: "cut" }, colour ? swatch(colour(row)) : "", ...parts);
    return element("td", { className, title: text }, holder);
  };
  return { title, className, value, cell };
}
