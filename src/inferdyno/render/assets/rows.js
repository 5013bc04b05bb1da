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

// One pass links the rows of each place, and only those that are asked for are then walked.
// Rows with no value come last, whichever the direction.
function sortedRows(rows, { places, texts }, descending) {
  const last = texts.length;
  const [firsts, nexts] = [new Int32Array(last + 1).fill(-1), new Int32Array(places.length)];
  for (let index = rows.length - 1; index >= 0; index--) {
    const row = rows[index];
    const rank = places[row] < 0 ? last : descending ? last - 1 - places[row] : places[row];
    nexts[row] = firsts[rank];
    firsts[rank] = row;
  }
  function slice(start, end) {
    const walked = [];
    for (let rank = 0; rank <= last && walked.length < end; rank++) {
      for (let row = firsts[rank]; row >= 0 && walked.length < end; row = nexts[row]) walked.push(row);
    }
    return walked.slice(start);
  }
  return { length: rows.length, slice };
}

// The setting is a column's title after `a` for ascending, or `d`.
function sortOf(table) {
  const setting = settings.get(`sort.${table.id}`) ?? "";
  const column = table.columns.find(({ title }) => setting && title === setting.slice(2));
  return { column, descending: setting.startsWith("d") };
}

// They have a `length`, and `slice(start, end)`.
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
