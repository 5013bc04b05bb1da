// The one rule by which the filter's words pick the rows of tables and of charts.

function searchable(text) {
  return `${text.toLowerCase()} `;
}

// The chosen engine counts as a word, because charts have no menus.
function filterWords() {
  const typed = `${settings.get("filter") ?? ""} ${menuValue("Engine") ?? ""}`;
  const words = typed.toLowerCase().split(/\s+/).filter(Boolean);
  // So that `batch=1` does not find `batch=16`.
  return words.map((word) => (/=\d+$/.test(word) ? `${word} ` : word));
}

// What is true of all that a table or chart shows, although its rows may not say so.
function contextOf(holder, title) {
  return searchable(`${title} ${holder.closest("[data-about]").dataset.about}`);
}

// A row must have every word. `finder(word)` gives a test of a row, or nothing if no row has the word,
// which may then be in the context.
function matchingRows(rows, words, context, finder) {
  for (const word of words) {
    const has = finder(word);
    if (has) rows = rows.filter(has);
    else if (!context.includes(word)) return [];
  }
  return rows;
}
