// What every other file needs. Text only ever enters the page as text nodes.

const data = JSON.parse(document.getElementById("data").textContent);
const payloads = new Map();

// A table or a chart. Most charts lie behind menus, so each is read only when it is first needed.
function payload(number) {
  if (!payloads.has(number)) {
    payloads.set(number, JSON.parse(document.getElementById(`payload-${number}`).textContent));
  }
  return payloads.get(number);
}

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const formatCount = new Intl.NumberFormat("en").format;

// Lets the browser handle input. A chain of timers would wait 4 ms for each.
function pause() {
  const { port1, port2 } = new MessageChannel();
  port2.postMessage(null);
  return new Promise((resume) => (port1.onmessage = resume));
}

// The field that is being used stays where it is on the screen, whatever shrinks above it.
function keepingField(change) {
  const field = document.activeElement?.closest("input, select");
  const before = field?.getBoundingClientRect().top;
  change();
  if (field?.offsetParent && before >= 0 && before < innerHeight) {
    scrollBy(0, field.getBoundingClientRect().top - before);
  }
}

function download(title, extension, blob) {
  const stem = title.replace(/[^\p{L}\p{N}]+/gu, "_").replace(/^_|_$/g, "");
  const href = URL.createObjectURL(blob);
  element("a", { href, download: `${stem.slice(0, 80).toLowerCase()}.${extension}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
