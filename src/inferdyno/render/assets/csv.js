// A table's filtered rows as CSV. Figures become plain numbers, with one unit a column.

const NUMBER = String.raw`±?([+-]?\d[\d,]*(?:\.\d+)?(?:e[+-]?\d+)?) ?([^\d\s–]*)`;
const FIGURE = new RegExp(`^${NUMBER}(?:(–| to | of )${NUMBER})?$`);
// Each unit's base, and the power of ten that leads there.
const UNITS = new Map([
  ["ns", ["ms", -6]], ["µs", ["ms", -3]], ["s", ["ms", 3]],
  ["nJ", ["J", -9]], ["µJ", ["J", -6]], ["mJ", ["J", -3]], ["kJ", ["J", 3]], ["mW", ["W", -3]],
  ["k", ["", 3]], ["M", ["", 6]], ["G", ["", 9]], ["T", ["", 12]], ["×", ["", 0]],
]);

// One number, a range or a part of a whole. Null for any other text.
function parseFigure(text) {
  const match = FIGURE.exec(text);
  if (!match) return null;
  const [, first, firstUnit, joint, second, secondUnit] = match;
  const convert = (digits, unit) => {
    const [base, power] = UNITS.get(unit) ?? [unit, 0];
    return { base, value: Number((Number(digits.replaceAll(",", "")) * 10 ** power).toPrecision(15)) };
  };
  const parts = [convert(first, firstUnit || secondUnit || "")];
  if (joint) parts.push(convert(second, secondUnit));
  return { unit: parts[0].base, joint, values: parts.map(({ value }) => value) };
}

// As in spec/operator_csv.py, an apostrophe keeps a spreadsheet from running text as a formula.
function textField(text) {
  const guarded = /^'*\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(guarded) ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

// The one or two CSV columns of a table's column: a heading, and a field for each of its texts.
function csvColumns({ title, texts, places, kind }) {
  const figures = kind === "number" ? texts.map(parseFigure) : [];
  const { unit, joint } = figures.find((figure) => figure?.joint) ?? figures.find(Boolean) ?? {};
  const endings = !joint ? [""] : joint === " of " ? ["", " out of"] : [" low", " high"];
  return endings.map((ending, part) => ({
    heading: textField(`${title}${ending}${unit ? ` (${unit})` : ""}`),
    places,
    fields: texts.map((text, index) => {
      const figure = figures[index];
      return figure && figure.unit === unit ? figure.values[part] : part ? "" : textField(text);
    }),
  }));
}

function saveCsv(table) {
  const columns = table.columns.filter(({ kind }) => kind !== "words").flatMap(csvColumns);
  const line = (row) => columns.map(({ fields, places }) => fields[places[row]]).join();
  const lines = table.rows.slice(0, table.total).map(line);
  const text = [columns.map(({ heading }) => heading).join(), ...lines, ""].join("\r\n");
  const name = `${table.holder.closest("section").id} ${table.title}`;
  // Excel takes a file with no byte order mark to be in the local code page.
  download(name, "csv", new Blob(["\ufeff", text], { type: "text/csv" }));
}
