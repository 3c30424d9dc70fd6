// The findings above the timeline. Choosing one opens its evidence, and the view that proves it.

class FindingsList {
  // `cleared` takes back every choice that might hide a finding's samples.
  constructor(profile, address, cleared) {
    Object.assign(this, { profile, address });
    this.items = profile.findings.map((finding, index) => {
      const open = () => address.set({ ...cleared, ...this.viewOf(finding.proof), finding: index + 1 });
      const link = element("button", { className: "link", title: "Show the samples behind it", onclick: open },
        ...withCode(finding.summary), finding.line && " ", finding.line && element("code", { className: "place" }, finding.line));
      const evidence = element("p", {}, ...finding.evidence.flatMap((each) => [...withCode(each), " "]), element("b", {}, "Try: "), finding.advice);
      return element("li", {}, link, evidence);
    });
    byId("findings").append(...this.items);
    byId("findings").hidden = !this.items.length;
  }

  viewOf({ view, operation: name, instance, state, wait }) {
    const { operations, instances, waits } = this.profile;
    const operation = operations.find((each) => each.name === name)?.id ?? "";
    if (instances.some(({ key }) => key === instance)) return { tab: "operations", instance, name: operation };
    if (view === "operations" && operation !== "") return { tab: "operations", name: operation };
    if (view === "waits" && waits.length) return { tab: "waits", wait: waitIdOf(this.profile, wait) ?? "" };
    if (view === "allocations") return { tab: "lines", frames: "blame", state: "gc" };
    if (view === "lines" || view === "memory") return { tab: "lines", frames: "blame", operation, state };
    return { operation, state, mode: "wall" };
  }

  show() {
    const chosen = parseInt(this.address.get("finding")) - 1;
    this.items.forEach(({ children: [link, evidence] }, index) => {
      link.ariaExpanded = String(index === chosen);
      evidence.hidden = index !== chosen;
    });
    if (chosen !== this.chosen) this.items[chosen]?.scrollIntoView({ block: "nearest" });
    this.chosen = chosen;
  }
}

// A sentence comes as our words and the target's by turns.
const withCode = (pieces) => pieces.map((piece, index) => (index % 2 ? element("code", {}, piece) : piece));
