// Sortable, filterable, paged tables. Text only ever enters the page as text nodes.

const PAGE_ROWS = 15;
const FILTER_FROM_ROWS = 4;
const TONES = new Map([
  ...["ok", "fastest", "tied", "faster", "equivalent", "passed", "clear"].map((w) => [w, "good"]),
  ...["mismatch", "failed", "timeout"].map((word) => [word, "bad"]),
]);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function cell(column, row, colours) {
  const text = column.texts[column.places[row]];
  const node = element("td", { className: column.kind });
  if (text === undefined) {
    const why = column.places[row] === -1 ? "not measured" : "not ranked";
    if (column.kind === "number") node.append(element("span", { className: "missing" }, why));
  } else if (column.kind === "status") {
    // Most rows of a ranking are slower, and that is no fault; a slower candidate is one.
    const tone = text === "slower" && column.title === "Verdict" ? "bad" : TONES.get(text);
    node.append(element("span", { className: `badge ${tone ?? ""}` }, text));
  } else if (column.kind === "engine") {
    const swatch = element("span", { className: "swatch" });
    swatch.style.background = colours.get(text) ?? colours.get(text.split(" ")[0]);
    node.append(swatch, text);
  } else {
    node.append(text);
  }
  return node;
}

// Every word must occur in one of a row's texts, and every menu must match.
function matching(columns, query, chosen) {
  let rows = Array.from(columns[0].places.keys());
  for (const [column, place] of chosen) rows = rows.filter((row) => column.places[row] === place);
  for (const word of query.toLowerCase().split(/\s+/).filter(Boolean)) {
    // So that `batch=1` does not find `batch=16`.
    const needle = /=\d+$/.test(word) ? `${word} ` : word;
    const hits = columns
      .filter((column) => column.kind !== "number")
      .map((column) => [column.places, column.texts.map((t) => `${t.toLowerCase()} `.includes(needle))]);
    rows = rows.filter((row) => hits.some(([places, found]) => found[places[row]]));
  }
  return rows;
}

// Rows with no value come last, whichever the direction.
function sortRows(rows, { places }, direction) {
  const rank = (row) => (places[row] < 0 ? Number.MAX_SAFE_INTEGER : direction * places[row]);
  rows.sort((a, b) => rank(a) - rank(b));
}

function filterControls(columns, state, refresh) {
  const search = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter rows" });
  search.oninput = () => {
    state.query = search.value;
    refresh();
  };
  const menus = columns
    .filter((column) => column.menu && column.texts.length > 1)
    .map((column) => {
      const options = [`${column.title}: all`, ...column.texts].map((t) => element("option", {}, t));
      const menu = element("select", { ariaLabel: column.title }, ...options);
      menu.onchange = () => {
        if (menu.selectedIndex) state.chosen.set(column, menu.selectedIndex - 1);
        else state.chosen.delete(column);
        refresh();
      };
      return menu;
    });
  return element("div", { className: "controls" }, search, ...menus);
}

function headerRow(columns, state, refresh) {
  const headers = columns.map((column) => {
    const button = element("button", { type: "button" }, column.title);
    const header = element("th", { scope: "col", className: column.kind }, button);
    button.onclick = () => {
      state.direction = state.sorted === column ? -state.direction : 1;
      state.sorted = column;
      for (const other of headers) other.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", state.direction > 0 ? "ascending" : "descending");
      refresh();
    };
    return header;
  });
  return element("tr", {}, ...headers);
}

function buildTable(holder, columns, colours) {
  const total = columns[0].places.length;
  const state = { query: "", chosen: new Map(), sorted: null, direction: 1, rows: [], start: 0 };
  const body = element("tbody");
  const count = element("span", { className: "count", role: "status" });
  const previous = element("button", { type: "button" }, "Previous");
  const next = element("button", { type: "button" }, "Next");
  const format = (number) => number.toLocaleString("en");

  function show(start) {
    const rows = state.rows.slice(start, start + PAGE_ROWS);
    state.start = start;
    body.replaceChildren(
      ...rows.map((row) => element("tr", {}, ...columns.map((c) => cell(c, row, colours)))),
    );
    count.textContent = rows.length
      ? `${format(start + 1)}–${format(start + rows.length)} of ${format(state.rows.length)}`
      : "No row matches";
    previous.disabled = start === 0;
    next.disabled = start + PAGE_ROWS >= state.rows.length;
    previous.hidden = next.hidden = total <= PAGE_ROWS;
  }

  function refresh() {
    state.rows = matching(columns, state.query, state.chosen);
    if (state.sorted) sortRows(state.rows, state.sorted, state.direction);
    show(0);
  }

  previous.onclick = () => show(state.start - PAGE_ROWS);
  next.onclick = () => show(state.start + PAGE_ROWS);
  const table = element("table", {}, element("thead", {}, headerRow(columns, state, refresh)), body);
  const scroller = element("div", { className: "scroller", tabIndex: 0 }, table);
  if (total < FILTER_FROM_ROWS) {
    holder.append(scroller);
  } else {
    const pager = element("div", { className: "pager" }, count, previous, next);
    holder.append(filterControls(columns, state, refresh), scroller, pager);
  }
  refresh();
}

