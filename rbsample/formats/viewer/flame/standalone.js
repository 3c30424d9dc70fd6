// In an SVG file: reads the tree from the still picture that svg.py drew, and puts the viewer in its place.

class PictureTree {
  constructor(area) {
    this.unit = area.dataset.unit; // set if the boxes compare two profiles
    const path = [];
    this.nodes = Array.from(area.querySelectorAll("g"), ({ children: [title, rect], dataset }, key) => {
      const depth = Number(rect.getAttribute("y")) / ROW_HEIGHT;
      const [name, place, ...details] = title.textContent.split("\n");
      const total = parseFloat(rect.getAttribute("width")) / 100;
      const node = (path[depth] = {
        key, name, place, details, total, parent: path[depth - 1], children: [],
        colour: rect.getAttribute("fill"),
        isProminent: "prominent" in dataset,
        leftOut: Number(dataset.leftOut ?? 0),
        sides: dataset.sides?.split(" ").map(Number) ?? [total],
        lines: dataset.lines?.split(" ").map((pair) => pair.split(":").map(Number)) ?? [],
      });
      node.parent?.children.push(node);
      return node;
    });
    [this.root] = this.nodes;
    this.isComplete = !this.nodes.some((node) => node.leftOut);
  }

  details(node) {
    return node.details;
  }

  describe(total) {
    return `${formatShare(total, 1)}${this.unit ? " of the width" : ""}`;
  }
}

class PictureMatches {
  constructor(tree, query) {
    Object.assign(this, { tree, query, keepColours: Boolean(tree.unit) });
    const { nodes } = tree;
    this.own = nodes.map((node) => this.matchingPartOf(node));
    this.below = new Set();
    this.isExact = tree.isComplete; // boxes that were left out may match as well
    this.amounts = nodes.map(({ sides }) => sides.map(() => 0));
    for (const node of nodes.toReversed()) {
      const own = this.own[node.key];
      // Recursion through a method of which only some lines match: the file does not say how they overlap.
      if (own && own < 1 && this.below.has(node)) this.isExact = false;
      const amounts = this.amounts[node.key].map((below, side) => Math.max(below, own * node.sides[side]));
      this.amounts[node.key] = amounts;
      if (!node.parent || !(own || this.below.has(node))) continue;
      this.below.add(node.parent);
      amounts.forEach((amount, side) => (this.amounts[node.parent.key][side] += amount));
    }
  }

  // From 0 to 1, since a search may name some of a method's lines.
  matchingPartOf(node) {
    if (!node.parent || node.leftOut) return 0;
    const { query } = this;
    const [, file, first] = node.place.match(/^(.*?)(?::(\d+))?$/s);
    if (query.matches(node.name) || query.matches(file) || query.matchesLine(file, first)) return 1;
    const matching = node.lines.filter(([line]) => query.matchesLine(file, line));
    return Math.min(1, matching.reduce((sum, [, part]) => sum + part, 0));
  }

  has(node) {
    return this.own[node.key] > 0;
  }

  hasBelow(node) {
    return this.below.has(node);
  }

  shareIn(node) {
    const byCaller = Math.max(0, ...pathTo(node).map(({ key }) => Math.floor(this.own[key])));
    const shares = node.sides.map((whole, side) => {
      const amount = byCaller ? whole : this.amounts[node.key][side];
      return this.tree.unit === "seconds" ? formatSeconds(amount) : formatShare(amount, whole);
    });
    return `${this.isExact || byCaller ? "" : "at least "}${shares.join(" → ")}`;
  }
}

// On paper, the still picture gets its own size back.
function fillWindow(picture) {
  const still = ["width", "height", "viewBox"].map((name) => [name, picture.getAttribute(name)]);
  const fill = () => {
    picture.removeAttribute("viewBox");
    picture.setAttribute("height", innerHeight); // not 100%, under which an <object> with no height would collapse
    picture.setAttribute("width", "100%");
  };
  for (const type of ["resize", "afterprint"]) addEventListener(type, fill);
  addEventListener("beforeprint", () => still.forEach(([name, value]) => picture.setAttribute(name, value)));
  picture.classList.add("live");
  fill();
}

function replacePicture(tree) {
  const copy = (id, tag, className) => element(tag, { className }, byId(id)?.textContent ?? "");
  const legend = Array.from(byId("legend").querySelectorAll("[fill]"), (key) => ({
    colour: key.getAttribute("fill"),
    label: key.nextSibling.textContent.trim(),
  }));
  const address = new Address(show);
  const search = new SearchField(address, (step) => viewer.goToMatch(step));
  const help = button("keys", "?", "Keys ( ? )", toggleHelp);
  const pane = element("div", { className: "pane" });
  const page = element(
    "div", { id: "page" },
    element("div", { className: "bar" }, element("h1", {}, byId("title").dataset.whole), search.status, search.input, help),
    copy("filters", "p", "filters"), copy("facts", "p", "facts muted"), copy("warning", "p", "warning"), pane,
    element("div", { id: "tooltip", role: "status", hidden: true }),
    helpPanel({ Flamegraph: FLAME_KEYS, Search: SEARCH_KEYS }),
  );
  const picture = document.documentElement;
  const holder = picture.appendChild(document.createElementNS(picture.namespaceURI, "foreignObject"));
  for (const name of ["width", "height"]) holder.setAttribute(name, "100%");
  fillWindow(picture);
  holder.append(page);

  const viewer = new FlameViewer(pane, address, { hint: "Click a box to zoom." });
  fillLegend(viewer.legend, legend);
  viewer.legend.prepend(byId("legend").firstChild.textContent);
  let matches = null;
  function show() {
    const { query } = search;
    if (query !== matches?.query) matches = query && new PictureMatches(tree, query);
    viewer.show(tree, matches);
    search.show(viewer.matchedShare);
  }
  addEventListener("keydown", (event) => pressCommonKey(event, search) && viewer.press(event));
  show();
}

const pictureTree = new PictureTree(byId("boxes"));
if (pictureTree.root) replacePicture(pictureTree);
