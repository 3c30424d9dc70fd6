// What a search means. Ruby's names are full of regular expression syntax (`Array#|`, `String#+`), so the text
// is read in several ways, and the most literal that finds anything counts.

const OPERATOR_METHOD = /^[A-Z][\w:]*#(?:[-+*/%&|^<>=~!@]+|\[\]=?)$/;
const KIND_OF_FRAME = / \[(?:c function|native)\]$/;
const SQL_VALUE = /'[^']*'|\$\d+|\b\d+(?:\.\d+)?\b/g;

class Query {
  // `texts` is all that may match: {names, files, places, labels}. A place is `file:line`, and a label is the
  // name, id or detail of an operation, or the value of a tag.
  constructor(text, texts) {
    Object.assign(this, { text, texts, problem: "" });
    this.heedsCase = text !== text.toLowerCase(); // as in an editor
    this.endsInLine = /:\d+$/.test(text);
    this.code = this.findCode();
  }

  // Whether a name, file or place matches.
  matches(candidate) {
    return this.code.has(candidate);
  }

  matchesLine(file, line) {
    return Boolean(file && line) && this.code.has(`${file}:${line}`);
  }

  get labels() {
    const { labels } = this.texts;
    return (this.foundLabels ??= firstFound(
      () => this.exactLabels(),
      () => this.containing(labels),
      () => this.sameQueries(),
      () => this.byPattern(labels),
    ));
  }

  findCode() {
    const { text, texts: { names, files, places } } = this;
    const named = names.filter((name) => name.replace(KIND_OF_FRAME, "") === text);
    if (named.length || this.exactLabels().length) return new Set(named);
    const all = [...names, ...files, ...places];
    return firstFound(() => this.pasted(), () => this.containing(all), () => this.byPattern(all));
  }

  exactLabels() {
    return this.texts.labels.filter((label) => label === this.text || label === `#${this.text}`);
  }

  // A path, or a line of a backtrace or a table. Its path may be longer or shorter than the one that is shown.
  pasted() {
    const words = this.text.split(/[\s"'`()]+/).map((word) => word.replace(/^\.\//, ""));
    const place = words.map((word) => word.match(/^[^:]+:\d+(?=:|,?$)/)?.[0]).find(Boolean);
    if (!place && !this.text.includes("/")) return [];
    const path = `/${place ?? this.text.replace(/^\.\//, "")}`;
    const isSame = (shown) => path.endsWith(`/${shown}`) || `/${shown}`.endsWith(path);
    return (place ? this.texts.places : this.texts.files).filter((shown) => shown && isSame(shown));
  }

  containing(candidates) {
    return candidates.filter((candidate) => {
      const text = this.heedsCase ? candidate : candidate.toLowerCase();
      return this.endsInLine ? text.endsWith(this.text) : text.includes(this.text);
    });
  }

  // A query from a log has the values that a recording lacks, and one from a table may lack its middle.
  sameQueries() {
    const plain = (sql) => sql.replace(SQL_VALUE, "?").replace(/\s+/g, " ").replace(/\?(?:, ?\?)+/g, "?").toLowerCase();
    if (!/[a-z]\s/i.test(this.text)) return [];
    const parts = plain(this.text).replace(/;$/, "").split("…");
    return this.texts.labels.filter((label) => parts.every((part) => plain(label).includes(part)));
  }

  byPattern(candidates) {
    if (OPERATOR_METHOD.test(this.text)) return [];
    try {
      const pattern = new Pattern(this.text + (this.endsInLine ? "$" : ""), this.heedsCase ? "" : "i");
      return [...new Set(candidates)].filter((candidate) => candidate && pattern.test(candidate));
    } catch (error) {
      const kind = error instanceof RangeError ? "Too complex a pattern" : "Not a valid pattern";
      this.problem = `${kind}, and no name has this text`;
      return [];
    }
  }
}

function firstFound(...searches) {
  for (const search of searches) {
    const found = search();
    if (found.length) return new Set(found);
  }
  return new Set();
}
