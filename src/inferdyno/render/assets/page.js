// Fills the page from its data, and draws the charts that can be seen.

const data = JSON.parse(document.getElementById("data").textContent);
const dark = matchMedia("(prefers-color-scheme: dark)");
const tooltip = document.getElementById("tooltip");
const drawn = new Map();
let drawing = Promise.resolve();

function showTooltip(_handler, event, _item, text) {
  tooltip.hidden = !text;
  if (!text) return;
  const [heading, ...lines] = String(text).split("\n");
  tooltip.replaceChildren(element("strong", {}, heading), lines.join("\n"));
  const { clientWidth, clientHeight } = document.documentElement;
  const below = event.clientY + 14 + tooltip.offsetHeight < clientHeight;
  const left = Math.min(event.clientX + 12, clientWidth - tooltip.offsetWidth - 8);
  tooltip.style.left = `${Math.max(left, 4)}px`;
  tooltip.style.top = `${event.clientY + (below ? 14 : -14 - tooltip.offsetHeight)}px`;
}

function legendColumns(spec, width) {
  const names = spec.data.values.map((row) => row.series ?? "");
  const longest = names.reduce((most, name) => Math.max(most, name.length), 0);
  return Math.max(1, Math.floor((width - 60) / (6.2 * Math.min(longest, 45) + 32)));
}

async function draw(holder) {
  if (!holder.clientWidth) return;
  const width = Math.max(holder.clientWidth, Number(holder.dataset.minWidth));
  const look = `${width} ${dark.matches}`;
  if (drawn.get(holder)?.look === look) return;
  drawn.get(holder)?.result.finalize();
  const spec = structuredClone(data.payloads[holder.dataset.chart]);
  const config = structuredClone(data.themes[dark.matches ? "dark" : "light"]);
  config.legend.columns = legendColumns(spec, width);
  Object.assign(spec, { width, autosize: { type: "fit-x", contains: "padding" } });
  const target = element("div");
  // `ast` interprets expressions, which the page's security policy forbids compiling.
  const options = { mode: "vega-lite", renderer: "svg", actions: false, ast: true, config };
  const result = await vegaEmbed(target, spec, { ...options, tooltip: showTooltip });
  holder.replaceChildren(target);
  drawn.set(holder, { look, result });
}

// One chart a task, so that the tables answer while the charts are still being drawn.
function drawCharts() {
  document.body.dataset.state = "drawing";
  const mine = drawing.then(async () => {
    for (const holder of document.querySelectorAll(".chart")) {
      if (!holder.clientWidth) continue;
      await new Promise((resume) => setTimeout(resume));
      await draw(holder).catch((error) => {
        holder.textContent = "This chart could not be drawn.";
        console.error(error);
      });
    }
    if (drawing === mine) document.body.dataset.state = "ready";
  });
  drawing = mine;
}

const colours = new Map(data.colours);
for (const holder of document.querySelectorAll("[data-table]")) {
  buildTable(holder, data.payloads[holder.dataset.table], colours);
}
for (const choice of document.querySelectorAll(".choice")) {
  const menu = choice.querySelector("select");
  menu.onchange = () => {
    choice.querySelectorAll(":scope > .option").forEach((option, index) => {
      option.hidden = index !== menu.selectedIndex;
    });
    drawCharts();
  };
}
dark.addEventListener("change", drawCharts);
addEventListener("resize", drawCharts);
addEventListener("scroll", () => (tooltip.hidden = true), { passive: true });
drawCharts();
