// A table's rows as elements. Each cell shows a group of columns: one, or all that name the row.

const MISSING = new Map([[-1, "not measured"], [-2, "not ranked"], [-3, "reference"]]);
const TONES = new Map([
  ...["ok", "fastest", "tied", "faster", "equivalent", "passed", "clear", "pick"].map((w) => [w, "good"]),
  ...["mismatch", "failed", "timeout"].map((word) => [word, "bad"]),
]);
const engineColours = new Map(data.colours);

// The columns that name a row, and the rest with the main figure first.
function splitColumns({ columns, main }) {
  const shown = columns.filter((column) => !column.hidden);
  const isNumber = (column) => column.kind === "number";
  const first = [
    shown.findIndex((column) => column.title === main),
    shown.findIndex((column, index) => isNumber(column) && shown[index + 1]?.title === "95% interval"),
    shown.findIndex(isNumber),
  ].find((index) => index >= 0) ?? -1;
  const names = shown.filter((column, index) => first < 0 || index < first || column.identifies);
  if (!names.length) names.push(shown.find((column) => column.kind !== "number") ?? shown[0]);
  return { shown, names, rest: shown.filter((column) => !names.includes(column)) };
}

function cellContent(column, row) {
  const text = column.texts[column.places[row]];
  if (text === undefined) {
    const why = MISSING.get(column.places[row]);
    return column.kind === "number" ? [element("span", { className: "missing" }, why)] : [];
  }
  if (column.kind === "status") {
    // Most rows of a ranking are slower, and that is no fault; a slower candidate is one.
    const tone = text === "slower" && column.title === "Verdict" ? "bad" : TONES.get(text);
    return [element("span", { className: `badge ${tone ?? ""}` }, text)];
  }
  if (column.kind !== "engine") return [text];
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = engineColours.get(text) ?? engineColours.get(text.split(" ")[0]);
  return [swatch, text];
}

// Without its heading, a bare number would mean nothing. Nor would a finding after one, such as `yes`.
function namePart(column, row, before) {
  const text = column.texts[column.places[row]];
  if (text === undefined || (column.kind === "status" && text === "ok")) return [];
  const isFinding = before?.kind === "number" && column.kind === "text" && !column.identifies;
  const isBareNumber = /^[\d.,]+( \(|$)/.test(text);
  const title = column.title.toLowerCase();
  const heading = isBareNumber ? `${title} ` : isFinding ? `${title}: ` : "";
  return [element("span", { className: column.kind }, heading, ...cellContent(column, row)), " "];
}

function groupClass(group) {
  return group.length > 1 ? "names" : group[0].kind;
}

function rowElement(groups, row) {
  const cells = groups.map((group) => {
    const name = () => group.flatMap((column, index) => namePart(column, row, group[index - 1]));
    const parts = group.length > 1 ? name() : cellContent(group[0], row);
    return element("td", { className: groupClass(group) }, ...parts);
  });
  return element("tr", {}, ...cells);
}
