// Draws the charts that are not behind a menu, again whenever their size, theme or filter changes.

const dark = matchMedia("screen and (prefers-color-scheme: dark)");
const NO_MATCH = "Nothing in this chart matches the filter.";
let latestDrawing = 0;

function chartOf(holder) {
  const chart = data.payloads[holder.dataset.chart];
  return { ...chart, filtered: () => filteredSpec(chart.spec, contextOf(holder, chart.title)) };
}

// Gives an element that holds the chart as SVG, and Vega's view of it. It changes `spec`.
async function embedChart(chart, spec, width, theme) {
  const config = structuredClone(data.themes[theme]);
  config.legend.columns = Math.max(1, Math.floor((width - 60) / chart.legendWidth));
  for (const { legend } of objectsIn(spec)) {
    if (legend?.columns) legend.columns = Math.min(legend.columns, Math.floor(width / 110));
  }
  Object.assign(spec, { width, autosize: { type: "fit-x", contains: "padding" } });
  const target = element("div", { ariaHidden: "true" });
  // `ast` interprets expressions, which the page's security policy forbids compiling.
  const options = { mode: "vega-lite", renderer: "svg", ast: true, config };
  const plain = { actions: false, hover: false, tooltip: () => {} };
  const { view, finalize } = await vegaEmbed(target, spec, { ...options, ...plain });
  finalize();
  return { target, view };
}

function lookOf(holder) {
  return JSON.stringify([holder.clientWidth, dark.matches, filterWords()]);
}

async function drawChart(holder) {
  const [chart, look] = [chartOf(holder), lookOf(holder)];
  const spec = chart.filtered();
  const width = Math.max(holder.clientWidth, chart.minWidth);
  const drawn = spec && (await embedChart(chart, spec, width, dark.matches ? "dark" : "light"));
  if (holder.contains(marker)) hideTip();
  holder.replaceChildren(drawn?.target ?? element("p", { className: "note" }, NO_MATCH));
  holder.style.minHeight = "";
  holder.dataset.look = look;
  for (const button of holder.closest("figure").querySelectorAll("[data-save]")) button.disabled = !spec;
}

// The nearest to the screen first, and one a task, so that typing and scrolling go on meanwhile.
async function drawCharts() {
  const mine = ++latestDrawing;
  const pause = () => new Promise((resume) => setTimeout(resume));
  const distance = (holder) => Math.abs(holder.getBoundingClientRect().top - innerHeight / 3);
  document.body.dataset.state = "drawing";
  await pause();
  const stale = [...document.querySelectorAll(".chart")].filter(
    (holder) => holder.clientWidth && holder.dataset.look !== lookOf(holder),
  );
  for (const holder of stale.sort((a, b) => distance(a) - distance(b))) {
    if (mine !== latestDrawing) return;
    await drawChart(holder).catch((error) => {
      holder.textContent = "This chart could not be drawn.";
      console.error(error);
    });
    await pause();
  }
  if (mine === latestDrawing) document.body.dataset.state = "ready";
}
