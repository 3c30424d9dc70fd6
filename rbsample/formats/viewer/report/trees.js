// The trees behind the two flamegraphs. A box finds its children only when it is wide enough to be drawn.

class Box {
  constructor(totals, parent, method) {
    this.totals = totals;
    this.parent = parent;
    this.method = method;
    this.depth = parent ? parent.depth + 1 : 0;
    this.total = 0;
    this.stacks = []; // those that this box merges
  }

  get children() {
    if (!this.found) {
      const boxes = new Map();
      this.expand((method) => {
        if (!boxes.has(method)) boxes.set(method, new this.constructor(this.totals, this, method));
        return boxes.get(method);
      });
      this.found = [...boxes.values()].sort((a, b) => b.total - a.total || a.method - b.method);
    }
    return this.found;
  }

  // The children that have `least` time or more, and then one box for the rest if together they do.
  childrenOfAtLeast(least) {
    const wide = this.children.filter((child) => child.total >= least);
    const rest = new Remainder(this, this.children.slice(wide.length));
    return rest.total >= least ? [...wide, rest] : wide;
  }

  // The methods from the root to here.
  get path() {
    const methods = [];
    for (let box = this; box.parent; box = box.parent) methods.push(box.method);
    return methods.reverse();
  }

  // The box at the end of `path`, or the last one on the way that exists.
  follow(path) {
    let box = this;
    for (const method of path) {
      const child = box.children.find((candidate) => candidate.method === method);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

// Stands for boxes that are too narrow to draw. A gap in their place would look like self time.
class Remainder extends Box {
  constructor(parent, boxes) {
    super(parent.totals, parent, NONE);
    this.count = boxes.length;
    this.total = boxes.reduce((sum, box) => sum + box.total, 0);
  }

  expand() {}
}

// Its children are the methods that it calls.
class CallBox extends Box {
  static root(totals) {
    return Object.assign(new CallBox(totals, null, NONE), { total: totals.whole, stacks: [ROOT] });
  }

  expand(childFor) {
    const { method, firstChild, nextSibling } = this.totals.profile.stacks;
    for (const stack of this.stacks) {
      for (let callee = firstChild[stack]; callee; callee = nextSibling[callee]) {
        if (!this.totals.total[callee]) continue;
        const child = childFor(method[callee]);
        child.total += this.totals.total[callee];
        child.stacks.push(callee);
      }
    }
  }

  get self() {
    return this.stacks.reduce((sum, stack) => sum + this.totals.self[stack], 0);
  }
}

// Its children are the methods that called it; the root's are those in which samples ended.
class InvertedBox extends Box {
  times = []; // for each of `stacks`, which here are what remains once this box's frame is taken off

  static root(totals) {
    const root = Object.assign(new InvertedBox(totals, null, NONE), { total: totals.whole });
    totals.self.forEach((time, stack) => time && root.add(stack, time));
    return root;
  }

  add(stack, time) {
    // Stacks that differed only in their line arrive one after the other.
    if (this.stacks.at(-1) === stack) {
      this.times[this.times.length - 1] += time;
    } else {
      this.stacks.push(stack);
      this.times.push(time);
    }
  }

  expand(childFor) {
    const { method, parent } = this.totals.profile.stacks;
    this.stacks.forEach((stack, index) => {
      if (stack === ROOT) return;
      const child = childFor(method[stack]);
      child.total += this.times[index];
      child.add(parent[stack], this.times[index]);
    });
    this.stacks = this.times = null;
  }
}
