// Short lists of what cost most, for the panels of operations and waits. An entry is {text, time, colour, open}.

const COSTS_SHOWN = 5;

function addCost(costs, key, time, fields) {
  if (!costs.has(key)) costs.set(key, { text: key, time: 0, ...fields });
  costs.get(key).time += time;
}

const costliestOf = (costs) => [...costs.values()].sort((a, b) => b.time - a.time).slice(0, COSTS_SHOWN);

// From the costs of blamed stacks to those of the app's lines. `only` makes the source show the same samples.
function linesOfStacks({ stacks, methods }, address, byStack, only) {
  const lines = new Map();
  for (const [top, { time }] of byStack) {
    const isMarked = methods[stacks.method[top]]?.kind === "marker" && stacks.parent[top] !== ROOT;
    const stack = isMarked ? stacks.parent[top] : top;
    const line = stacks.line[stack];
    const open = line !== NONE && (() => address.set({ tab: "lines", line, search: "", ...only }));
    addCost(lines, methods[stacks.method[stack]]?.name ?? "", time, { open });
  }
  return lines;
}

function costList(profile, title, id, entries, whole) {
  const rows = entries.map((entry) => {
    const { text, time, colour, open } = entry;
    const name = textColumn("", "name", () => shortened(text), colour && (() => colour)).cell(entry);
    name.append(element(open ? "button" : "div", open ? { className: "link", title: "Show the source", onclick: open } : {}, ...name.childNodes));
    const amount = element("td", { className: "number" }, secondsOf(profile, time));
    return element("tr", { title: text }, meterCell(formatShare(time, whole), time / whole), amount, name);
  });
  return rows.length ? [title && element("h3", {}, title), element("table", { id }, element("tbody", {}, ...rows))] : [];
}
