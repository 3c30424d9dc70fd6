// The trees behind the two flamegraphs. A box finds its children only when it is wide enough to be drawn.

class Box {
  constructor(totals, parent, method) {
    this.totals = totals;
    this.parent = parent;
    this.key = method;
    this.total = 0;
  }

  get children() {
    return (this.found ??= this.expand().sort((a, b) => b.total - a.total || a.key - b.key));
  }

  get method() {
    return this.totals.profile.methods[this.key];
  }

  get name() {
    return this.method?.name ?? "all";
  }

  get place() {
    return this.method ? placeOfMethod(this.totals.profile, this.method) : "";
  }

  get colour() {
    return this.method?.colour ?? "#dfe2e6";
  }

  get isProminent() {
    return this.method?.isProminent ?? true;
  }
}

// Its children are the methods that it calls.
class CallBox extends Box {
  stacks = []; // those that this box merges

  static root(totals) {
    return Object.assign(new CallBox(totals, null, NONE), { total: totals.whole, stacks: [ROOT] });
  }

  expand() {
    const { totals } = this;
    const { method, firstChild, nextSibling } = totals.profile.stacks;
    const boxes = new Map();
    for (const stack of this.stacks) {
      for (let callee = firstChild[stack]; callee; callee = nextSibling[callee]) {
        if (!totals.total[callee]) continue;
        if (!boxes.has(method[callee])) boxes.set(method[callee], new CallBox(totals, this, method[callee]));
        const child = boxes.get(method[callee]);
        child.total += totals.total[callee];
        child.stacks.push(callee);
      }
    }
    return [...boxes.values()];
  }

  sum(timeOf) {
    return this.stacks.reduce((sum, stack) => sum + timeOf(stack), 0);
  }

  get self() {
    return this.sum((stack) => this.totals.self[stack]);
  }

  isMatch({ onTop, labelled }) {
    return this.stacks.some((stack) => onTop[stack] || labelled[stack]);
  }

  hasMatchBelow({ timeAbove }) {
    return this.stacks.some((stack) => timeAbove[stack]);
  }

  matchedTime({ outermost, timeAbove, labelled }) {
    return this.sum((stack) => (outermost[stack] ? this.totals.total[stack] : timeAbove[stack] + labelled[stack]));
  }
}

// Its children are the methods that called it; the root's are those in which samples ended.
//
// A box is a slice of two arrays that the whole tree shares: `leaves`, the stacks in which samples ended, and
// `rests`, what remains of each once the frames down to the deepest box so far are taken off.
class InvertedBox extends Box {
  static root(totals) {
    const sampled = [];
    totals.self.forEach((time, stack) => time && sampled.push(stack));
    const [leaves, rests] = [Uint32Array.from(sampled), Uint32Array.from(sampled)];
    return Object.assign(new InvertedBox(totals, null, NONE), { total: totals.whole, depth: 0, leaves, rests });
  }

  expand() {
    const { totals, leaves, rests } = this;
    const { method, parent } = totals.profile.stacks;
    const childOf = (key, from, to, total) =>
      Object.assign(new InvertedBox(totals, this, key), {
        total, depth: this.depth + 1, leaves: leaves.subarray(from, to), rests: rests.subarray(from, to),
      });
    const first = method[rests[0]];
    let alike = 0;
    while (alike < rests.length && method[rests[alike]] === first) alike++;
    if (alike === rests.length) {
      for (let at = 0; at < alike; at++) rests[at] = parent[rests[at]];
      return first === NONE || !alike ? [] : [childOf(first, 0, alike, this.total)];
    }

    const groups = new Map(); // by method: {count, total}, and then `end`, up to which its slice is filled
    rests.forEach((rest, at) => {
      if (!groups.has(method[rest])) groups.set(method[rest], { count: 0, total: 0, end: 0 });
      const group = groups.get(method[rest]);
      group.count++;
      group.total += totals.self[leaves[at]];
    });
    let end = 0;
    for (const group of groups.values()) [group.end, end] = [end, end + group.count];
    const unsorted = leaves.slice();
    rests.slice().forEach((rest, at) => {
      const to = groups.get(method[rest]).end++;
      leaves[to] = unsorted[at];
      rests[to] = parent[rest];
    });
    groups.delete(NONE);
    return Array.from(groups, ([key, group]) => childOf(key, group.end - group.count, group.end, group.total));
  }

  get isProminent() {
    return this.depth <= 1 || super.isProminent;
  }

  isMatch({ methods, outermost, labelled }) {
    return methods.has(this.key) && this.leaves.some((leaf) => outermost[leaf] >= this.depth || (labelled[leaf] && this.depth === 1));
  }

  hasMatchBelow({ outermost, labelled }) {
    return this.leaves.some((leaf) => outermost[leaf] > this.depth || (labelled[leaf] && !this.depth));
  }

  matchedTime({ outermost, labelled }) {
    return this.leaves.reduce((sum, leaf) => sum + (outermost[leaf] ? this.totals.self[leaf] : labelled[leaf]), 0);
  }
}

// A tab with a flamegraph of one kind of box.
class FlamePane {
  constructor(profile, holder, address, boxKind, options) {
    Object.assign(this, { profile, boxKind });
    const viewer = (this.viewer = new FlameViewer(holder, address, options));
    const showSource = () => viewer.zoomed.parent && address.set({ tab: "methods", method: viewer.zoomed.key });
    this.sourceButton = button("zoom-source", "Source", "The zoomed method's lines, callers and callees", showSource);
    viewer.resetButton.after(this.sourceButton);
    const used = new Set(profile.methods.map((method) => method.legend));
    fillLegend(viewer.legend, profile.legend.filter((_, index) => used.has(index)));
  }

  show(totals, matches) {
    if (totals !== this.totals) {
      this.totals = totals;
      this.tree = {
        root: this.boxKind.root(totals),
        describe: (nodes) => totals.describe(totalOf(nodes)),
        details: ({ total, self }) => [`${totals.describe(total)}${self ? `, self ${totals.describe(self)}` : ""}`],
      };
    }
    this.viewer.show(this.tree, matches);
    setEnabled(this.sourceButton, Boolean(this.viewer.zoomed.parent));
  }

  get matchedShare() {
    return this.viewer.matchedShare;
  }

  goToMatch(step) {
    this.viewer.goToMatch(step);
  }

  focus() {
    this.viewer.scroller.focus();
  }

  press(event) {
    this.viewer.press(event);
  }
}
