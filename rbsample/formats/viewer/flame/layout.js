// Where the boxes of a flamegraph go, with long chains folded and narrow boxes joined.
//
// A node of a tree is {parent, children, key, total, name, place, colour, isProminent, leftOut}. Its children
// come widest first, and `key` tells it from its siblings. A prominent node, such as the app's own code, is what
// the reader looks for. A node with a count in `leftOut` stands for that many which the file does not hold.

const NARROWEST_BOX = 2; // pixels

// A chain folds while each frame passes this much of its time to one callee, and the last has this much of the first's.
const PASSED_BY_EACH = 0.97;
const PASSED_BY_ALL = 0.88;
const SHORTEST_FOLD = 3;
const SHORTEST_PROMINENT_FOLD = 12;

const pathTo = (node) => {
  const path = [];
  for (; node.parent; node = node.parent) path.push(node);
  return path.reverse();
};

const totalOf = (nodes) => nodes.reduce((sum, node) => sum + node.total, 0);

// `rows` holds the cells by depth, from left to right. A cell is {kind, nodes, total, x, width, row, parent}:
//   box     one node
//   fold    a chain of nodes that only pass time on
//   aside   what the nodes of the fold above call besides
//   narrow  siblings that are too narrow to draw, where a gap would look like their caller's self time
class Layout {
  // `unfolded` holds the first nodes of the chains to show whole, or is null to fold nothing.
  // The nodes `zoomed` and `pinned` are never in a fold.
  constructor({ root, zoomed, pinned, unfolded, width }) {
    Object.assign(this, { zoomed, pinned, unfolded });
    this.scale = width / zoomed.total;
    this.rows = [];
    this.cellOf = new Map();
    this.plain = new Set();
    this.towardsZoom = new Map(pathTo(zoomed).map((node) => [node.parent, node]));
    this.addCell("box", [root], root.total, 0, null);
    for (const row of this.rows) for (const cell of row) this.addCellsBelow(cell);
  }

  addCell(kind, nodes, total, x, parent) {
    const isCaller = this.towardsZoom.has(nodes[0]);
    const width = (isCaller ? this.zoomed.total : total) * this.scale;
    const cell = { kind, nodes, total, x, width, parent, isCaller, row: parent ? parent.row + 1 : 0 };
    (this.rows[cell.row] ??= []).push(cell);
    if (kind === "box" || kind === "fold") for (const node of nodes) this.cellOf.set(node, cell);
    return cell;
  }

  addCellsBelow(cell) {
    const last = cell.nodes.at(-1);
    if (cell.kind === "fold") {
      const end = this.addCell("box", [this.heirOf(last)], this.heirOf(last).total, cell.x, cell);
      if (!cell.isCaller) this.addGroup("aside", cell.nodes.flatMap((node) => node.children.slice(1)), cell.x + end.width, cell);
    } else if (cell.kind === "box") {
      const children = cell.isCaller ? [this.heirOf(last)] : last.children;
      let { x } = cell;
      let drawn = 0;
      for (const child of children) {
        if (!cell.isCaller && (child.leftOut || child.total * this.scale < NARROWEST_BOX)) break;
        const chain = this.foldAt(child);
        x += this.addCell(chain ? "fold" : "box", chain ?? [child], child.total, x, cell).width;
        drawn++;
      }
      this.addGroup("narrow", children.slice(drawn), x, cell);
    }
  }

  addGroup(kind, nodes, x, parent) {
    const total = totalOf(nodes);
    if (total * this.scale >= 1) this.addCell(kind, nodes, total, x, parent);
  }

  heirOf(node) {
    return this.towardsZoom.get(node) ?? node.children[0];
  }

  // The nodes to fold from `first` on, or null.
  foldAt(first) {
    if (!this.unfolded || this.plain.has(first)) return null;
    if (first.parent.isProminent && !first.isProminent) return null; // it says what the app called
    const chain = [];
    for (let node = first; node.isProminent === first.isProminent && node !== this.zoomed && node !== this.pinned; ) {
      const heir = this.heirOf(node);
      if (!heir || heir.leftOut || heir.total < Math.max(PASSED_BY_EACH * node.total, PASSED_BY_ALL * first.total)) break;
      chain.push(node);
      node = heir;
    }
    if (chain.length < (first.isProminent ? SHORTEST_PROMINENT_FOLD : SHORTEST_FOLD)) return null;
    if (!this.unfolded.has(first)) return chain;
    for (const node of [...chain, this.heirOf(chain.at(-1))]) this.plain.add(node);
    return null;
  }

  // The cell that shows `node`, or else the one that stands for it.
  cellFor(node) {
    for (let inner = null; node; inner = node, node = node.parent) {
      const cell = this.cellOf.get(node);
      if (cell) return (inner && this.rows[cell.row + 1]?.find((below) => below.nodes.includes(inner))) || cell;
    }
    return null;
  }
}
