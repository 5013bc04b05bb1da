// Narrows a chart's definition to some of its rows.

const KEYS = ["label", "series"];

function* objectsIn(value) {
  if (!value || typeof value !== "object") return;
  if (!Array.isArray(value)) yield value;
  for (const [key, inner] of Object.entries(value)) if (key !== "values") yield* objectsIn(inner);
}

function rowsOfSpec(spec) {
  return [...objectsIn(spec)].flatMap((part) => part.data?.values ?? []);
}

// Those of its vertical axis, if it has a row for each.
function rowLabels(spec) {
  return [...objectsIn(spec)].find((part) => part.y?.field === "label")?.y.scale?.domain ?? [];
}

// A copy with only the `kept` ones of the rows that have a `tip`. Axes and legends lose the labels
// and series that are gone, as do rows with no tip. Rows with none of these, such as a roof, stay.
function narrowedSpec(spec, kept) {
  const keep = new Set(kept);
  const left = new Map(KEYS.map((key) => [key, new Set(kept.map((row) => row[key]))]));
  const stays = (row) =>
    "tip" in row ? keep.has(row) : KEYS.every((key) => !(key in row) || left.get(key).has(row[key]));
  const copy = JSON.parse(JSON.stringify(spec, (key, value) =>
    key === "data" && value.values ? { values: value.values.filter(stays) } : value,
  ));
  for (const { field, scale } of objectsIn(copy)) {
    if (!left.has(field) || !scale?.domain) continue;
    const used = scale.domain.map((name) => left.get(field).has(name));
    scale.domain = scale.domain.filter((_, index) => used[index]);
    scale.range &&= scale.range.filter((_, index) => used[index]);
  }
  copy.height -= data.rowHeight * (rowLabels(spec).length - rowLabels(copy).length);
  return copy;
}

// Null where nothing in the chart matches the filter.
function filteredSpec(spec, context) {
  const words = filterWords();
  const rows = words.length ? rowsOfSpec(spec).filter((row) => "tip" in row) : [];
  if (!rows.length) return structuredClone(spec);
  const said = ({ colour, ...row }) => Object.values(row).filter((value) => typeof value === "string");
  const texts = new Map(rows.map((row) => [row, searchable(said(row).join(" "))]));
  const kept = matchingRows(rows, words, context, (word) => {
    const has = (row) => texts.get(row).includes(word);
    return rows.some(has) ? has : null;
  });
  return kept.length ? narrowedSpec(spec, kept) : null;
}

// A chart of many rows as several on the same axis, each with at most `most`.
function specsInParts(spec, most) {
  const labels = rowLabels(spec);
  if (labels.length <= most) return [spec];
  return Array.from({ length: Math.ceil(labels.length / most) }, (_, part) => {
    const own = new Set(labels.slice(part * most, (part + 1) * most));
    return narrowedSpec(spec, rowsOfSpec(spec).filter((row) => own.has(row.label)));
  });
}
