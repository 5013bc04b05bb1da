// A chart as a file for a slide: as filtered, on white, and with its title and note.

const IMAGE_WIDTH = 720;
const PNG_SCALE = 3;

function wrapped(text, letters) {
  return text.match(new RegExp(`\\S.{0,${letters - 1}}(?=\\s|$)|\\S{1,${letters}}`, "gu")) ?? [];
}

// The options of the menus that it lies behind, where its title does not name them.
function optionsAround(holder, title) {
  const option = holder.parentElement.closest(".option");
  if (!option) return [];
  const { name } = option.dataset;
  return [...optionsAround(option, title), ...(title.includes(name) ? [] : [name])];
}

async function saveImage(holder, format) {
  const chart = chartOf(holder);
  const words = filterWords().map((word) => word.trim()).join(" ");
  const notes = [...optionsAround(holder, chart.title), chart.note, words && `Filtered by: ${words}`];
  const title = { text: wrapped(chart.title, 80), subtitle: notes.flatMap((note) => wrapped(note, 115)) };
  const spec = { ...chart.filtered(), title, padding: 16 };
  const { view } = await embedChart(chart, spec, Math.max(IMAGE_WIDTH, chart.minWidth), "light");
  if (format === "svg") {
    // XML cannot hold control characters.
    const text = (await view.toSVG()).replace(/[\x00-\x08\x0b-\x1f\ufffe\uffff]/g, "\ufffd");
    download(chart.title, format, new Blob([text], { type: "image/svg+xml" }));
  } else {
    (await view.toCanvas(PNG_SCALE)).toBlob((blob) => download(chart.title, format, blob));
  }
}
