// The flamegraph viewer of the SVG files and of the HTML report: drawing, zoom, matches and keys.
//
// It shows a tree {root, details(node), describe(nodes), isComparison}, whose nodes layout.js describes, and the
// matches of a search in it: {query, has(node), hasBelow(node), shareIn(node)}.

const ROW_HEIGHT = 18;
const ROWS_ABOVE_ZOOM = 3;
const NARROWEST_LABEL = 24; // pixels
const FRAMES_IN_TOOLTIP = 8;
const NOTICEABLY_WIDER = 1.1;

const FLAME_KEYS = [
  ["arrows", "move between boxes"],
  ["Enter, click", "zoom to a box, open a fold, or list narrow boxes"],
  ["-", "zoom out one step"],
  ["Backspace", "return to the zoom before"],
  ["f", "fold or unfold all long chains"],
  ["n, N", "go to the next or previous match"],
];
const SEARCH_KEYS = [
  ["/", "search names, files and lines"],
  ["Esc", "clear the search, then the zoom"],
  ["?", "show or hide this help"],
];

class FlameViewer {
  // `prefix` sets this viewer's names in the address apart from another's.
  constructor(holder, address, { hint, prefix = "" }) {
    Object.assign(this, { address, hint, prefix });
    this.drawnRows = new Map();
    this.cellOfElement = new WeakMap();

    this.outButton = button("zoom-out", "Zoom out", "To the next wider caller ( - )", () => this.zoomOut());
    this.resetButton = button("zoom-reset", "Reset zoom", "Show everything (Esc)", () => this.resetZoom());
    this.foldSwitch = element("input", { type: "checkbox", className: "folding", onchange: () => this.toggleFolding() });
    this.caption = element("span", { className: "caption muted" });
    this.legend = element("span", { className: "legend" });
    const folding = element("label", { title: "Fold chains of frames that only pass time on ( f )" }, this.foldSwitch, " Fold");
    this.bar = element("div", { className: "bar" }, this.outButton, this.resetButton, folding, this.caption, this.legend);
    this.cursorMark = element("div", { className: "cursor", hidden: true });
    this.sheet = element("div", { className: "sheet" }, this.cursorMark);
    this.scroller = element("div", { className: "flame", tabIndex: 0, role: "application", ariaLabel: "Flamegraph" }, this.sheet);
    holder.append(this.bar, this.scroller);
    this.listing = new Listing(this.scroller, (node) => {
      this.zoomTo(node);
      this.goTo(this.layout.cellFor(node));
    });

    const cellAt = (event) => this.cellOfElement.get(event.target.closest(".cell")) ?? null;
    this.sheet.addEventListener("pointermove", (event) => this.point(cellAt(event), event));
    this.sheet.addEventListener("pointerleave", () => this.pointer && this.point(null));
    // The first click of a double one has put another box under the pointer.
    this.sheet.addEventListener("click", (event) => event.detail < 2 && this.open(cellAt(event)));
    this.scroller.addEventListener("scroll", () => {
      this.drawRows();
      if (this.cursor) this.point(this.pointer ? null : this.cursor);
    });
    this.scroller.addEventListener("blur", () => this.point(null));
    new ResizeObserver(() => this.tree && this.resize()).observe(this.scroller);
  }

  show(tree, matches) {
    const zoom = this.address.get(`${this.prefix}zoom`);
    const [fold, open, match] = ["fold", `${this.prefix}open`, `${this.prefix}match`].map((name) => this.address.get(name));
    const view = [zoom, fold, open, match].join(" ");
    if (tree === this.tree && matches === this.matches && view === this.view) return;
    const [hasZoomed, isNewSearch] = [zoom !== this.zoom, matches?.query !== this.matches?.query];
    const hasRefolded = fold !== this.fold;
    const rowBefore = open === this.opened || hasRefolded ? this.zoomedRow : null; // an opened fold stays in view
    Object.assign(this, { tree, matches, zoom, view, fold, opened: open });
    this.listing.close();
    this.zoomed = this.nodeAt(zoom);
    if (!this.isSteppingThroughMatches) this.listMatches();
    this.pinned = matches && match && matches.has(this.nodeAt(match)) ? this.nodeAt(match) : this.widestMatch;
    this.arrange();
    if (hasZoomed || (rowBefore && rowBefore !== this.zoomedRow)) this.scroller.scrollTop = (this.zoomedRow - ROWS_ABOVE_ZOOM) * ROW_HEIGHT;
    if ((isNewSearch || (hasRefolded && !zoom)) && this.pinned) this.reveal(this.layout.cellFor(this.pinned));
    this.drawRows();
  }

  get zoomedRow() {
    return this.layout?.cellOf.get(this.layout.zoomed).row;
  }

  // What the search field should say: how much matches, and of what.
  get matchedShare() {
    const { matches, zoomed, tree } = this;
    if (!matches?.hasBelow(tree.root)) return "";
    const ofAll = `Matched ${matches.shareIn(tree.root)}`;
    return zoomed === tree.root ? ofAll : `${ofAll} of all, ${matches.shareIn(zoomed)} of the zoomed box`;
  }

  // Zoom and folds, all of which go through the address

  addressOf(node) {
    return encodeNumbers(pathTo(node).map(({ key }) => key));
  }

  // The node at the end of a path, or the last one on the way that this tree has.
  nodeAt(address) {
    let node = this.tree.root;
    for (const key of decodeNumbers(address)) {
      const child = node.children.find((candidate) => candidate.key === key && !candidate.leftOut);
      if (!child) break;
      node = child;
    }
    return node;
  }

  zoomTo(node) {
    this.address.stepTo(`${this.prefix}zoom`, this.addressOf(node));
  }

  zoomOut() {
    let node = this.zoomed;
    while (node.parent && node.total < NOTICEABLY_WIDER * this.zoomed.total) node = node.parent;
    this.zoomTo(node);
  }

  zoomBack() {
    this.address.stepBack(`${this.prefix}zoom`);
  }

  resetZoom() {
    this.zoomTo(this.tree.root);
  }

  toggleFolding() {
    this.address.set({ fold: this.address.get("fold") ? "" : "off", [`${this.prefix}open`]: "" });
  }

  open(cell) {
    if (cell?.kind === "box") return this.zoomTo(cell.nodes[0]);
    if (cell?.kind === "narrow") {
      const held = cell.nodes.filter(({ leftOut }) => !leftOut);
      if (held.length > 1) return this.listing.open(held, (node) => this.tree.describe([node]));
      return this.zoomTo(held[0] ?? cell.nodes[0].parent);
    }
    if (!cell) return;
    const name = `${this.prefix}open`;
    const [first] = (cell.kind === "fold" ? cell : cell.parent).nodes;
    this.address.set({ [name]: [this.address.get(name), this.addressOf(first)].filter(Boolean).join(",") });
  }

  // Drawing. Only the rows in view are in the document, so a tree may be of any size.

  resize() {
    if (this.sheet.clientWidth !== this.width) this.arrange();
    this.drawRows();
  }

  arrange() {
    const { tree, zoomed, pinned, address } = this;
    const opened = address.get(`${this.prefix}open`).split(",").map((path) => this.nodeAt(path));
    const unfolded = address.get("fold") ? null : new Set(opened);
    this.width = this.sheet.clientWidth;
    this.letterWidth ??= this.measureLetter();
    this.layout = new Layout({ root: tree.root, zoomed, pinned, unfolded, width: this.width });
    this.sheet.style.height = `${this.layout.rows.length * ROW_HEIGHT}px`;
    this.sheet.classList.toggle("searching", Boolean(this.matches));
    this.sheet.classList.toggle("comparing", Boolean(tree.isComparison));
    for (const row of this.drawnRows.values()) row.remove();
    this.drawnRows.clear();

    const isZoomed = zoomed !== tree.root;
    for (const control of [this.outButton, this.resetButton]) setEnabled(control, isZoomed);
    this.foldSwitch.checked = Boolean(unfolded);
    this.caption.textContent = isZoomed ? `${tree.describe([zoomed])} in ${zoomed.name}` : this.hint;
    this.point(null);
  }

  measureLetter() {
    const probe = this.sheet.appendChild(element("span", {}, "m".repeat(20)));
    const width = probe.getBoundingClientRect().width / 20;
    probe.remove();
    return width;
  }

  drawRows() {
    const { scrollTop, clientHeight } = this.scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - 4);
    const end = Math.min(this.layout.rows.length, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + 4);
    for (const [index, row] of this.drawnRows) {
      if (first <= index && index < end) continue;
      row.remove();
      this.drawnRows.delete(index);
    }
    for (let index = first; index < end; index++) {
      if (this.drawnRows.has(index)) continue;
      const row = element("div", { className: "row" }, ...this.layout.rows[index].map((cell) => this.drawCell(cell)));
      row.style.top = `${index * ROW_HEIGHT}px`;
      this.drawnRows.set(index, this.sheet.appendChild(row));
    }
  }

  drawCell(cell) {
    const { kind, nodes, x, width } = cell;
    const made = element("div", { className: `cell ${kind}${cell.isCaller ? " caller" : ""}` });
    made.style.left = `${x}px`;
    made.style.width = `${width - Math.min(1, width / 4)}px`;
    made.style.setProperty("--colour", nodes[0].colour);
    if (this.matches && this.holdsMatch(cell)) made.classList.add("match");
    if (width >= NARROWEST_LABEL) made.append(...this.label(cell, Math.floor((width - 6) / this.letterWidth)));
    this.cellOfElement.set(made, cell);
    return made;
  }

  holdsMatch({ kind, nodes }) {
    const isGroup = kind === "narrow" || kind === "aside";
    return nodes.some((node) => this.matches.has(node) || (isGroup && this.matches.hasBelow(node)));
  }

  // A long name gives up its modules first, since its class and method tell more. The style sheet cuts the rest.
  label(cell, room) {
    const name = nameOfCell(cell);
    const place = cell.kind === "fold" ? librariesOf(cell.nodes) : cell.kind === "box" ? cell.nodes[0].place : "";
    if (name.length > room) return [cell.kind === "fold" ? `⋯${cell.nodes.length}` : name.replace(/\b(?:\w+::)+(?=\w)/g, "")];
    const fits = name.length + 2 + (cell.kind === "fold" ? 6 : place.length) <= room;
    return place && fits && !name.includes(place) ? [name, element("span", {}, place)] : [name];
  }

  describe(cell) {
    const { kind, nodes } = cell;
    if (kind === "box") return [nodes[0].name, nodes[0].place, ...this.tree.details(nodes[0])];
    const amount = kind === "fold" ? this.tree.details(nodes[0])[0] : this.tree.describe(nodes);
    const lines = [nameOfCell(cell), amount];
    if (kind === "aside") return [...lines, "Made by the folded frames above. Click to unfold them."];
    if (kind === "narrow") return [...lines, nodes.at(-1).leftOut ? "A smaller --flame-min-width would hold more of them." : "Click to open."];
    const names = nodes.map(({ name }) => name);
    if (names.length > FRAMES_IN_TOOLTIP) names.splice(FRAMES_IN_TOOLTIP / 2, names.length - FRAMES_IN_TOOLTIP, "⋯");
    return [...lines, ...names, "Each passes nearly all of its time to the next. Click to unfold."];
  }

  // Marks `cell` and describes it, beside the pointer if there is one.
  point(cell, pointer = null) {
    const hadCursor = Boolean(this.cursor);
    Object.assign(this, { cursor: cell, pointer });
    this.cursorMark.hidden = !cell;
    if (!cell) return hadCursor && hideTooltip();
    const top = cell.row * ROW_HEIGHT;
    Object.assign(this.cursorMark.style, { left: `${cell.x}px`, top: `${top}px`, width: `${cell.width}px` });
    const edges = this.cursorMark.getBoundingClientRect();
    showTooltip(pointer ?? { clientX: edges.left + edges.width / 2, clientY: edges.top + ROW_HEIGHT / 2 }, this.describe(cell));
  }

  reveal(cell) {
    const { scrollTop, clientHeight } = this.scroller;
    const top = cell.row * ROW_HEIGHT;
    if (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight) this.scroller.scrollTop = top - clientHeight / 3;
  }

  goTo(cell) {
    if (!cell) return;
    this.scroller.focus();
    this.reveal(cell);
    this.drawRows();
    this.point(cell);
  }

  // Matches

  // Those in the zoomed box, or all if it has none. The widest is kept out of folds, so that it can be seen.
  listMatches() {
    const { matches, zoomed, tree } = this;
    const isInZoom = matches && (matches.has(zoomed) || matches.hasBelow(zoomed));
    this.matchesToCome = matches && outermostMatches(isInZoom ? zoomed : tree.root, matches);
    this.matchList = [];
    this.matchIndex = null;
    this.zoomOfSearch = isInZoom ? zoomed : tree.root;
    this.widestMatch = isInZoom ? this.matchNumber(0) : null;
  }

  matchNumber(index) {
    while (this.matchList.length <= index) {
      const { value, done } = this.matchesToCome.next();
      if (done) break;
      this.matchList.push(value);
    }
    return this.matchList[index];
  }

  goToMatch(step) {
    if (!this.matches || !this.matchNumber(0)) return;
    let index = this.matchIndex === null ? Math.min(0, step) : this.matchIndex + step;
    if (!this.matchNumber(index < 0 ? Infinity : index)) index = index < 0 ? this.matchList.length - 1 : 0;
    this.matchIndex = index;
    const match = this.matchList[index];

    // Zoom in no further than it takes to give the match a label.
    const path = [this.tree.root, ...pathTo(match)];
    const isLegibleIn = (node) => (match.total / node.total) * this.width >= NARROWEST_LABEL;
    const zoom = this.addressOf(path.slice(path.indexOf(this.zoomOfSearch)).find(isLegibleIn) ?? match);
    this.isSteppingThroughMatches = true;
    this.address.set({ [`${this.prefix}zoom`]: zoom, [`${this.prefix}match`]: this.addressOf(match) }, "matches");
    this.isSteppingThroughMatches = false;
    this.goTo(this.layout.cellFor(match));
  }

  // Keys

  press(event) {
    const { rows, cellOf } = this.layout;
    const { cursor } = this;
    const move = (choose) => () => this.goTo(cursor ? choose() : cellOf.get(this.zoomed));
    const beside = (step) => move(() => rows[cursor.row][rows[cursor.row].indexOf(cursor) + step]);
    const keepingPlace = (action) => () => {
      action();
      if (cursor && !this.listing.isOpen) this.goTo(this.layout.cellFor(cursor.nodes[0]));
    };
    handleKey(event, {
      ArrowUp: move(() => cursor.parent),
      ArrowDown: move(() => rows[cursor.row + 1]?.find(({ parent }) => parent === cursor)),
      ArrowLeft: beside(-1),
      ArrowRight: beside(1),
      Enter: keepingPlace(() => this.open(cursor)),
      Backspace: keepingPlace(() => this.zoomBack()),
      Escape: keepingPlace(() => this.resetZoom()),
      "-": keepingPlace(() => this.zoomOut()),
      f: keepingPlace(() => this.toggleFolding()),
      n: () => this.goToMatch(1),
      N: () => this.goToMatch(-1),
    });
  }
}

function nameOfCell({ kind, nodes }) {
  if (kind === "box") return nodes[0].name;
  if (kind === "fold") return `⋯ ${counted(nodes.length, "frame")}`;
  const count = nodes.reduce((sum, node) => sum + (node.leftOut || 1), 0);
  return kind === "aside" ? counted(count, "other call") : counted(count, "narrow box", "narrow boxes");
}

// The place of a library's code begins with its name, as in `rack-3.1.8/lib/rack/runtime.rb`.
function librariesOf(nodes) {
  const names = nodes.map(({ place }) => place.match(/^([\w.-]+?)(?:-\d[^/]*)?\//)?.[1]);
  return [...new Set(names)].filter(Boolean).join(", ");
}

// The matching nodes at or under `top` that are not inside another, widest first.
function* outermostMatches(top, matches) {
  const pending = [top]; // narrowest first
  while (pending.length) {
    const node = pending.pop();
    if (matches.has(node)) {
      yield node;
      continue;
    }
    const promising = node.children.filter((child) => matches.has(child) || matches.hasBelow(child));
    for (const child of promising.reverse()) {
      pending.splice(pending.findLastIndex(({ total }) => total <= child.total) + 1, 0, child);
    }
  }
}

// The keys that the SVG and the report share. Returns whether the key is left for the flamegraph or a pane.
function pressCommonKey(event, search) {
  if (event.defaultPrevented || isForControl(event)) return false;
  const actions = { "?": toggleHelp };
  if (search.query) actions.Escape = () => search.clear();
  if (!byId("help").hidden) actions.Escape = toggleHelp;
  handleKey(event, actions);
  return !event.defaultPrevented;
}
