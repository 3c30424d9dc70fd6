// Regular expressions that can't freeze the page, as the browser's own do on `(\w+_?)+#x`.
//
// Nothing backtracks. Each part of a pattern is a function from the places in a text where it may begin to those
// where it may then end. The browser still checks the syntax, and tests single characters.

const PATTERN_TOKEN = /\(\?(?:<?[=!]|:|<\w+>)|\[(?:\\.|[^\]\\])*\]|\\(?:x\w\w|u\w{4}|.)|(?:[*+?]|\{\d+(?:,\d*)?\})\??|./gs;
const QUANTIFIER = /^(?:[*+?]|\{(\d+)(,?)(\d*)\})/;
const LONGEST_PATTERN = 1000;
const MOST_STEPS = 30_000_000; // for all texts together: well under a second

class Pattern {
  // Throws if `source` is no regular expression, or has a backreference.
  constructor(source, flags) {
    if (source.length > LONGEST_PATTERN) throw new SyntaxError("too long");
    new RegExp(source, flags);
    Object.assign(this, { flags, tokens: source.match(PATTERN_TOKEN).reverse(), steps: 0 });
    this.whole = this.alternatives();
  }

  // Throws once the pattern has used up its steps.
  test(text) {
    this.text = text;
    const places = [];
    for (let at = 0; at <= text.length; at++) places.push(at);
    return this.whole(places).length > 0;
  }

  spend(places) {
    this.steps += places.length + 1;
    if (this.steps > MOST_STEPS) throw new RangeError("too complex");
  }

  alternatives() {
    const branches = [[]];
    for (let token; (token = this.tokens.pop()) && token !== ")"; ) {
      if (token === "|") branches.push([]);
      else if (QUANTIFIER.test(token)) branches.at(-1).push(this.repeated(branches.at(-1).pop(), token));
      else branches.at(-1).push(token[0] === "(" ? this.group(token) : this.single(token));
    }
    // An empty branch, as in `each|` on the way to `each|map`, would match everything.
    const filled = branches.filter(({ length }) => length);
    return (places) => {
      this.spend(places);
      const ends = filled.map((parts) => parts.reduce((at, part) => (at.length ? part(at) : at), places));
      return ends.length === 1 ? ends[0] : [...new Set(ends.flat())];
    };
  }

  group(opening) {
    const inner = this.alternatives();
    const isWanted = opening.endsWith("=");
    if (!isWanted && !opening.endsWith("!")) return inner;
    if (!opening.includes("<")) return (places) => places.filter((at) => inner([at]).length > 0 === isWanted);
    return (places) => {
      const ends = new Set(inner(Array.from({ length: this.text.length + 1 }, (_, at) => at)));
      return places.filter((at) => ends.has(at) === isWanted);
    };
  }

  // One character, or an anchor.
  single(token) {
    if (/^\\[1-9k]/.test(token)) throw new SyntaxError("a backreference");
    const native = new RegExp(token, `${this.flags}y`);
    return (places) => {
      this.spend(places);
      const ends = [];
      for (const at of places) {
        native.lastIndex = at;
        if (native.test(this.text)) ends.push(native.lastIndex);
      }
      return ends;
    };
  }

  repeated(part, token) {
    const [, low, comma, high] = token.match(QUANTIFIER);
    const bounds = { "*": [0, Infinity], "+": [1, Infinity], "?": [0, 1] };
    const [least, most] = bounds[token[0]] ?? [Number(low), comma ? Number(high || Infinity) : Number(low)];
    return (places) => {
      let count = 0;
      for (; count < least && places.length; count++) places = part(places);
      const ends = new Set(places);
      for (; count < most && places.length; count++) {
        this.spend(places);
        places = part(places).filter((at) => !ends.has(at) && ends.add(at));
      }
      return [...ends];
    };
  }
}
