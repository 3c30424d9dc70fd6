// Source code with the time of each line beside it.

// The lines of `file` that the report holds or that were sampled, with `current` outlined.
function sourceListing(totals, file, current, wanted = () => true) {
  const { files, lines } = totals.profile;
  const { source } = files[file];
  const sampled = new Map();
  for (const row of totals.byLine.values()) {
    if (lines[row.id].file === file) sampled.set(lines[row.id].line, row);
  }
  const numbers = [...new Set([...Object.keys(source).map(Number), ...sampled.keys()])].filter(wanted);
  numbers.sort((a, b) => a - b);
  const hottest = numbers.reduce((most, number) => Math.max(most, sampled.get(number)?.total ?? 0), 0);

  const cell = (tag, className, text = "") => element(tag, { className }, text);
  const listed = (tag, self, total, number, code) =>
    element("tr", {}, cell(tag, "number", self), cell(tag, "number", total), cell(tag, "number muted", number),
      cell(tag, "code", code));
  const body = element("tbody");
  numbers.forEach((number, index) => {
    if (index && numbers[index - 1] !== number - 1 && number in source) body.append(listed("td", "", "", "⋯"));
    const row = sampled.get(number);
    const [self, total] = [row?.self, row?.total].map((time) => (time ? totals.share(time) : ""));
    const line = body.appendChild(listed("td", self, total, number, source[number]));
    if (row) line.style.setProperty("--warmth", 0.07 + (0.33 * row.total) / hottest);
    line.classList.toggle("current", number === current);
  });

  const head = element("thead", {}, listed("th", "Self", "Total", "Line"));
  const table = element("table", { className: "source" }, head, body);
  if (Object.keys(source).length) return [table];
  return [element("p", {}, "This file could not be read when the report was made."), table];
}
