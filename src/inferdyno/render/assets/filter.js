// The one rule by which the filter's words pick the rows of tables and of charts.

// As it is, and again with a space on both sides of each word.
function searchable(text) {
  return ` ${text} ${text.replace(/[\s,:;()]+/g, " ")} `.toLowerCase();
}

// The chosen engine counts as a word, because charts have no menus.
function filterWords() {
  const split = (text) => (text ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  // The spaces keep `batch=1` from finding `batch=16`, and the menu's `torch` from `torchvision`.
  const typed = split(settings.get("filter")).map((word) => (/=\d+$/.test(word) ? `${word} ` : word));
  return [...typed, ...split(menuValue("Engine")).map((word) => ` ${word} `)];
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
