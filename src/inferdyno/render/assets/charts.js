// Draws the charts that are not behind a menu, again whenever their size, theme or filter changes.

const dark = matchMedia("screen and (prefers-color-scheme: dark)");
const NO_MATCH = "Nothing in this chart matches the filter.";
let latestDrawing = 0;

function chartOf(holder) {
  const chart = payload(holder.dataset.chart);
  return { ...chart, filtered: () => filteredSpec(chart.spec, contextOf(holder, chart.title)) };
}

// Gives an element that holds the chart as SVG, and Vega's view of it. It changes `spec`.
async function embedChart(chart, spec, width, theme) {
  const config = structuredClone(data.themes[theme]);
  config.legend.columns = Math.max(1, Math.floor((width - 60) / chart.legendWidth));
  config.legend.labelLimit = width - 80;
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

// A copy that keeps only each mark's tip. Vega's own elements would hold its whole view in memory.
function withTips({ target }) {
  for (const node of target.querySelectorAll(".role-mark > *")) {
    const item = node.__data__;
    if (item?.tooltip && item.datum.tip) node.setAttribute("data-tip", item.datum.tip);
  }
  return target.cloneNode(true);
}

function lookOf(holder) {
  return JSON.stringify([holder.clientWidth, dark.matches, filterWords()]);
}

// Gives a function that puts the chart on the page.
async function drawChart(holder) {
  const [chart, look] = [chartOf(holder), lookOf(holder)];
  const spec = chart.filtered();
  const width = Math.max(holder.clientWidth, chart.minWidth);
  const drawn = spec && withTips(await embedChart(chart, spec, width, dark.matches ? "dark" : "light"));
  return () => {
    if (holder.contains(marker)) hideTip();
    holder.replaceChildren(drawn ?? element("p", { className: "note" }, NO_MATCH));
    holder.style.minHeight = "";
    holder.dataset.look = look;
    for (const button of holder.closest("figure").querySelectorAll("[data-save]")) button.disabled = !spec;
  };
}

function distanceFromScreen(holder) {
  const { top, bottom } = holder.getBoundingClientRect();
  return Math.max(top - innerHeight, -bottom, 0);
}

// The nearest to the screen first, and one a task, so that typing and scrolling go on meanwhile.
// Those out of sight join the page together, which saves a layout and a paint for each.
async function drawCharts() {
  const mine = ++latestDrawing;
  document.body.dataset.state = "drawing";
  await pause();
  const stale = [...document.querySelectorAll(".chart")].filter(
    (holder) => holder.clientWidth && holder.dataset.look !== lookOf(holder),
  );
  const waiting = new Map();
  while (stale.length && mine === latestDrawing) {
    const holder = stale.sort((a, b) => distanceFromScreen(a) - distanceFromScreen(b)).shift();
    const show = await drawChart(holder).catch((error) => {
      console.error(error);
      return () => (holder.textContent = "This chart could not be drawn.");
    });
    waiting.set(holder, show);
    if (!stale.length || [...waiting.keys()].some((each) => !distanceFromScreen(each))) {
      keepingField(() => waiting.forEach((showOne) => showOne()));
      waiting.clear();
    }
    await pause();
  }
  if (mine === latestDrawing) document.body.dataset.state = "ready";
}
