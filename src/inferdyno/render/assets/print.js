// For print, each table and chart gets a copy of class `paper`: whole, light and as wide as a sheet.

const SHEET = { letters: 124, pixels: 760, chartRows: 20 };
const MOST_PRINTED_ROWS = 5000;
const WRAPS_FROM_LETTERS = 40;

function lettersIn({ title, texts, places, kind }) {
  const missing = kind === "number" && places.some((place) => place < 0) ? [MISSING.get(-1)] : [];
  const longest = [...texts, ...title.split(" "), ...missing].reduce((most, t) => Math.max(most, t.length), 0);
  return Math.min(longest, WRAPS_FROM_LETTERS) + (kind === "engine" || kind === "status" ? 5 : 2);
}

// The groups of each part. A table that is too wide is cut into parts, which repeat the rows' names.
function printedParts(table) {
  const { shown, names, rest } = splitColumns(table);
  const width = (columns) => columns.reduce((sum, column) => sum + lettersIn(column), 0);
  if (width(shown) <= SHEET.letters || !rest.length) return [shown.map((column) => [column])];
  const room = SHEET.letters - Math.min(width(names), SHEET.letters * 0.42);
  const parts = [[]];
  for (const column of rest) {
    if (parts.at(-1).length && width([...parts.at(-1), column]) > room) parts.push([]);
    parts.at(-1).push(column);
  }
  return parts.map((part) => [names, ...part.map((column) => [column])]);
}

function printTable(table) {
  const rows = table.rows.slice(0, MOST_PRINTED_ROWS);
  const parts = printedParts(table).map((groups) => {
    const headings = groups.map((group) =>
      element("th", { className: groupClass(group) }, group.map(({ title }) => title).join(", ")),
    );
    const body = element("tbody", {}, ...rows.map((row) => rowElement(groups, row)));
    groups.forEach(([column, ...others], index) => {
      if (others.length || lettersIn(column) >= WRAPS_FROM_LETTERS) return;
      for (const row of body.rows) row.cells[index].classList.add("short");
    });
    return element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  });
  let note = rows.length < table.total ? countText(table, 0, rows.length) : "";
  if (rows.length < table.rows.length) note += ". Filter the table to print others, or save it as CSV.";
  const lead = element("p", { className: "note" }, note);
  table.holder.append(element("div", { className: "paper" }, lead, ...(rows.length ? parts : [])));
}

async function printChart(holder) {
  const [chart, figure] = [chartOf(holder), holder.closest("figure")];
  const spec = chart.filtered();
  const copy = element("div", { className: "paper" }, spec ? "" : NO_MATCH);
  const half = figure.parentElement.querySelectorAll("figure").length > 1 && !chart.minWidth;
  figure.classList.toggle("half", half);
  figure.append(copy);
  const width = half ? SHEET.pixels * 0.6 : Math.max(SHEET.pixels, chart.minWidth);
  const parts = spec ? specsInParts(spec, SHEET.chartRows) : [];
  figure.classList.toggle("in-parts", parts.length > 1);
  for (const part of parts) copy.append((await embedChart(chart, part, width, "light")).target);
}

function enablePrinting(tables) {
  let unfolded = [];
  // A browser does not wait for a timer here, but it does run promises that need none.
  addEventListener("beforeprint", () => {
    if (document.querySelector(".paper")) return;
    unfolded = [...document.querySelectorAll("details:not([open])")];
    for (const details of unfolded) details.open = true;
    const notice = document.querySelector("#filtered:not([hidden]) span");
    document.querySelector("header").append(element("p", { className: "paper" }, notice?.textContent ?? ""));
    tables.forEach(printTable);
    document.querySelectorAll(".chart").forEach(printChart);
  });
  addEventListener("afterprint", () => {
    for (const details of unfolded) details.open = false;
    for (const copy of document.querySelectorAll(".paper")) copy.remove();
  });
}
