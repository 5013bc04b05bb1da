// The view: the filter, the menus, and each table's order and page. The page's address holds it,
// as in `#models&filter=openvino&menu.Run=...`, so a reload or a link keeps it.

let place = "";
let settings = new URLSearchParams();

function readAddress() {
  const [first, ...rest] = location.hash.slice(1).split("&");
  place = first;
  settings = new URLSearchParams(rest.join("&"));
}

function addressOf(section) {
  return `#${[section, settings.toString()].join("&").replace(/&$/, "")}`;
}

// An empty value removes its key.
function setView(key, value) {
  if (value) settings.set(key, value);
  else settings.delete(key);
  if (!key.startsWith("page.")) forget("page.");
  announceView();
}

function clearFilters() {
  forget("filter", "menu.", "page.");
  announceView();
}

function forget(...prefixes) {
  for (const key of [...settings.keys()]) {
    if (prefixes.some((prefix) => key.startsWith(prefix))) settings.delete(key);
  }
}

function announceView() {
  keepingField(() => dispatchEvent(new Event("view")));
  setTimeout(() => history.replaceState(null, "", addressOf(place)));
}

// Calls `listener` now, and after each change.
function followView(listener) {
  addEventListener("view", listener);
  listener();
}

// Menus with the same label share one value, so they move together.
function menuValue(label) {
  return settings.get(`menu.${label}`);
}

readAddress();
