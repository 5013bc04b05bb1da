// Which rows of a table the view shows, and in what order.

function columnFinder(columns) {
  return (word) => {
    const hits = [];
    for (const column of columns) {
      if (column.kind === "number" || !column.searched) continue;
      column.searchable ??= column.texts.map(searchable);
      const found = column.searchable.map((text) => text.includes(word));
      if (found.includes(true)) hits.push({ places: column.places, found });
    }
    if (hits.length < 2) return hits.map(({ places, found }) => (row) => found[places[row]])[0];
    return (row) => hits.some(({ places, found }) => found[places[row]]);
  };
}

// Its menu's choice among its texts, or -1. A menu stays on "all" where it lacks the shared value.
function chosenPlace(column) {
  const value = column.menu && column.texts.length > 1 ? menuValue(column.title) : null;
  return value === null ? -1 : column.texts.indexOf(value);
}

// A counting sort. Rows with no value come last, whichever the direction.
function sortedRows(rows, { places, texts }, descending) {
  const last = texts.length;
  const [ranks, sorted] = [new Uint32Array(rows.length), new Uint32Array(rows.length)];
  const starts = new Uint32Array(last + 2);
  for (let index = 0; index < rows.length; index++) {
    const place = places[rows[index]];
    ranks[index] = place < 0 ? last : descending ? last - 1 - place : place;
    starts[ranks[index] + 1]++;
  }
  for (let rank = 1; rank <= last; rank++) starts[rank] += starts[rank - 1];
  for (let index = 0; index < rows.length; index++) sorted[starts[ranks[index]]++] = rows[index];
  return sorted;
}

// The setting is a column's title after `a` for ascending, or `d`.
function sortOf(table) {
  const setting = settings.get(`sort.${table.id}`) ?? "";
  const column = table.columns.find(({ title }) => setting && title === setting.slice(2));
  return { column, descending: setting.startsWith("d") };
}

function rowsInView(table) {
  let rows = (table.everyRow ??= Array.from({ length: table.total }, (_, row) => row));
  for (const column of table.columns) {
    const chosen = chosenPlace(column);
    if (chosen >= 0) rows = rows.filter((row) => column.places[row] === chosen);
  }
  rows = matchingRows(rows, filterWords(), table.context, columnFinder(table.columns));
  const { column, descending } = sortOf(table);
  return column ? sortedRows(rows, column, descending) : rows;
}
