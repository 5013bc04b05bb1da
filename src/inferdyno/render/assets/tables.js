// Tables on the screen: their filter, menus, sorting and pages.

const PAGE_ROWS = 15;
const FILTER_FROM_ROWS = 4;
const phone = matchMedia("screen and (max-width: 36rem)");

function filterInput(table) {
  const input = element("input", { type: "search", placeholder: "Filter", ariaLabel: "Filter rows" });
  input.oninput = () => table.setView("filter", input.value);
  followView(() => {
    const typed = settings.get("filter") ?? "";
    if (input.value !== typed) input.value = typed;
  });
  return input;
}

function columnMenu(table, column) {
  const options = [`${column.title}: all`, ...column.texts].map((text) => element("option", {}, text));
  const menu = element("select", { ariaLabel: column.title }, ...options);
  menu.onchange = () => table.setView(`menu.${column.title}`, column.texts[menu.selectedIndex - 1]);
  followView(() => (menu.selectedIndex = chosenPlace(column) + 1));
  return menu;
}

function headerCell(table, group) {
  const [column] = group;
  const button = element("button", { type: "button" }, column.title);
  button.onclick = () => {
    const sort = sortOf(table);
    const direction = sort.column === column && !sort.descending ? "d" : "a";
    table.setView(`sort.${table.id}`, `${direction}.${column.title}`);
  };
  return element("th", { scope: "col", className: groupClass(group) }, button);
}

// The browser takes a heading under the pinned column to be in view.
function revealFocus({ target, currentTarget: scroller }) {
  const [heading, pinned] = [target.closest("th"), scroller.querySelector("th")];
  if (!heading || heading === pinned) return;
  const { left, right } = heading.getBoundingClientRect();
  const covered = pinned.getBoundingClientRect().right - left;
  const beyond = right - scroller.getBoundingClientRect().right;
  scroller.scrollLeft += covered > 0 ? -covered : Math.max(0, Math.min(beyond, -covered));
}

function countText(table, start, shown) {
  if (!shown) return "No row matches";
  const range = `${formatCount(start + 1)}–${formatCount(start + shown)} of ${formatCount(table.rows.length)}`;
  return table.rows.length < table.total ? `${range}, from ${formatCount(table.total)} in all` : range;
}

// Gives the table, whose `rows` follow the view.
function buildTable(holder, id) {
  const table = { ...payload(holder.dataset.table), id, holder, rows: [] };
  table.context = contextOf(holder, table.title);
  for (const column of table.columns) column.places ??= new Uint8Array(table.total);
  const { shown, names, rest } = splitColumns(table);
  const [header, body] = [element("tr"), element("tbody")];
  const count = element("span", { className: "count", role: "status" });
  const [previous, next] = ["Previous", "Next"].map((text) =>
    element("button", { type: "button", hidden: table.total <= PAGE_ROWS }, text),
  );
  const pager = element("div", { className: "pager" }, count, previous, next);
  let groups, lastQuery, lastLook;

  function arrange() {
    groups = phone.matches ? [names, ...rest.map((c) => [c])] : shown.map((c) => [c]);
    header.replaceChildren(...groups.map((group) => headerCell(table, group)));
  }

  function refresh() {
    const query = JSON.stringify([filterWords(), table.columns.map(chosenPlace), settings.get(`sort.${id}`)]);
    if (query !== lastQuery) table.rows = rowsInView(table);
    const pages = Math.max(1, Math.ceil(table.rows.length / PAGE_ROWS));
    const page = Math.min(Math.max(parseInt(settings.get(`page.${id}`)) || 1, 1), pages);
    const look = `${query} ${page} ${groups.length}`;
    if (look === lastLook) return;
    [lastQuery, lastLook] = [query, look];
    const start = (page - 1) * PAGE_ROWS;
    const rows = table.rows.slice(start, start + PAGE_ROWS);
    body.replaceChildren(...rows.map((row) => rowElement(groups, row)));
    count.textContent = countText(table, start, rows.length);
    pager.hidden = rows.length === table.total && table.total < FILTER_FROM_ROWS;
    [previous.disabled, next.disabled] = [page === 1, page === pages];
    previous.onclick = () => table.setView(`page.${id}`, page - 1);
    next.onclick = () => table.setView(`page.${id}`, page + 1);
    const { column, descending } = sortOf(table);
    groups.forEach(([first], index) => {
      header.children[index].ariaSort = first !== column ? null : descending ? "descending" : "ascending";
    });
  }

  const menus = table.columns.filter((column) => column.menu && column.texts.length > 1);
  if (table.total >= FILTER_FROM_ROWS) {
    const controls = [filterInput(table), ...menus.map((column) => columnMenu(table, column))];
    holder.append(element("div", { className: "controls" }, ...controls));
  }
  const scroller = element(
    "div",
    { className: "scroller", tabIndex: 0, role: "group", ariaLabel: table.title },
    element("table", {}, element("thead", {}, header), body),
  );
  scroller.addEventListener("focusin", revealFocus);
  holder.append(scroller, pager);
  holder.querySelector("[data-save]").onclick = () => saveCsv(table);
  phone.addEventListener("change", () => (arrange(), refresh()));
  arrange();
  refresh();
  // The table that is being used answers at once. Dozens of others would hold up each keystroke.
  table.setView = (key, value) => (setView(key, value), keepingField(refresh));
  addEventListener("view", () => pause().then(() => keepingField(refresh)));
  return table;
}
