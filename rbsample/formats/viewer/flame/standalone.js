// In an SVG file: reads the tree from the still picture that svg.py drew, and puts the viewer in its place.

class PictureTree {
  // `undrawn` has the boxes that were too narrow for the picture, by the number of the box that stands for them.
  constructor(area, undrawn) {
    this.unit = area.dataset.unit;
    this.isComparison = Boolean(this.unit);
    this.nodes = [];
    this.path = [];
    area.querySelectorAll("g").forEach(({ children: [title, rect], dataset }, index) => {
      const depth = Number(rect.getAttribute("y")) / ROW_HEIGHT;
      const rows = undrawn.groups[index];
      if (!rows) return this.add(depth, title.textContent, parseFloat(rect.getAttribute("width")) / 100, rect.getAttribute("fill"), dataset);
      for (const [below, ...numbers] of rows) {
        const [heading, details, total, colour, data] = numbers.map((number) => undrawn.texts[number]);
        this.add(depth + below, `${heading}\n${details}`, Number(total), colour, JSON.parse(data));
      }
    });
    [this.root] = this.nodes;
    this.isComplete = !this.nodes.some((node) => node.leftOut);
  }

  add(depth, title, total, colour, data) {
    const [name, place, ...details] = title.split("\n");
    const [, file, firstLine] = place.match(/^(.*?)(?::(\d+))?$/s);
    const node = (this.path[depth] = {
      key: this.nodes.length, name, place, file, firstLine, details, total, colour, parent: this.path[depth - 1], children: [],
      isProminent: "prominent" in data,
      leftOut: Number(data.leftOut ?? 0),
      sides: data.sides?.split(" ").map(Number) ?? [total],
      lines: data.lines?.split(" ").map((parts) => parts.split(":").map(Number)) ?? [], // a line, and its part of each side
    });
    node.parent?.children.push(node);
    this.nodes.push(node);
  }

  details(node) {
    return node.details;
  }

  describe(nodes) {
    const sums = this.root.sides.map((_, side) => nodes.reduce((sum, { sides }) => sum + sides[side], 0));
    return this.amounts(sums, [1, 1]);
  }

  amounts(sides, wholes) {
    return sides.map((amount, side) => (this.unit === "seconds" ? formatSeconds(amount) : formatShare(amount, wholes[side]))).join(" → ");
  }

  texts() {
    const nodes = this.nodes.filter((node) => node.parent && !node.leftOut);
    const distinct = (textsOf) => [...new Set(nodes.flatMap(textsOf))];
    const placesOf = ({ file, firstLine, lines }) => [firstLine, ...lines.map(([line]) => line)].filter(Boolean).map((line) => `${file}:${line}`);
    return { names: distinct(({ name }) => name), files: distinct(({ file }) => file), places: distinct(placesOf), labels: [] };
  }
}

class PictureMatches {
  constructor(tree, query) {
    Object.assign(this, { tree, query });
    const { nodes } = tree;
    this.own = nodes.map((node) => this.matchingPartsOf(node));
    this.below = new Set();
    this.isExact = tree.isComplete; // boxes that were left out may match as well
    this.amounts = nodes.map(({ sides }) => sides.map(() => 0));
    for (const node of nodes.toReversed()) {
      const own = this.own[node.key];
      // Recursion through a method of which only some lines match: the file does not say how they overlap.
      if (own.some((part) => part && part < 1) && this.below.has(node)) this.isExact = false;
      const amounts = this.amounts[node.key].map((below, side) => Math.max(below, own[side] * node.sides[side]));
      this.amounts[node.key] = amounts;
      if (!node.parent || !(this.has(node) || this.below.has(node))) continue;
      this.below.add(node.parent);
      amounts.forEach((amount, side) => (this.amounts[node.parent.key][side] += amount));
    }
  }

  // From 0 to 1 for each side, since a search may name some of a method's lines.
  matchingPartsOf({ parent, leftOut, name, file, firstLine, lines, sides }) {
    if (!parent || leftOut) return sides.map(() => 0);
    const { query } = this;
    if (query.matches(name) || query.matches(file) || query.matchesLine(file, firstLine)) return sides.map(() => 1);
    const matching = lines.filter(([line]) => query.matchesLine(file, line));
    return sides.map((_, side) => Math.min(1, matching.reduce((sum, parts) => sum + parts[1 + side], 0)));
  }

  has(node) {
    return this.own[node.key].some(Boolean);
  }

  hasBelow(node) {
    return this.below.has(node);
  }

  shareIn(node) {
    const byCaller = pathTo(node).some(({ key }) => this.own[key].every((part) => part === 1));
    const amounts = this.tree.amounts(byCaller ? node.sides : this.amounts[node.key], node.sides);
    return `${this.isExact || byCaller ? "" : "at least "}${amounts}`;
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
  const search = new SearchField(address, (step) => viewer.goToMatch(step), () => tree.texts(), ["match"]);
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
    search.show(viewer.matchedShare, tree.isComplete ? undefined : "No match, unless among the narrowest boxes, which this file lacks");
  }
  addEventListener("keydown", (event) => pressCommonKey(event, search) && viewer.press(event));
  show();
}

const pictureTree = new PictureTree(byId("boxes"), JSON.parse(byId("undrawn").textContent));
if (pictureTree.root) replacePicture(pictureTree);
