// A point's values, for the mouse, a finger or the arrow keys.

const REACH_PIXELS = { mouse: 12, touch: 32 };
const STEPS = new Map([["ArrowRight", 1], ["ArrowDown", 1], ["ArrowLeft", -1], ["ArrowUp", -1]]);
const tooltip = document.getElementById("tooltip");
const marker = element("div", { className: "marker" });
const marksByDrawing = new WeakMap();

// Each mark that has a tip, with its box within the drawing.
function marksOf(holder) {
  const svg = holder.querySelector("svg");
  if (svg && !marksByDrawing.has(svg)) {
    const origin = svg.getBoundingClientRect();
    const marks = [...svg.querySelectorAll("[data-tip]")].map((node) => {
      const { x, y, width, height } = node.getBoundingClientRect();
      return { tip: node.dataset.tip, x: x - origin.x, y: y - origin.y, width, height };
    });
    marksByDrawing.set(svg, marks);
  }
  return marksByDrawing.get(svg) ?? [];
}

function hideTip() {
  tooltip.hidden = true;
  marker.remove();
}

function showTip(holder, { tip, x, y, width, height }, { reveal = false } = {}) {
  const pixels = (value) => `${value}px`;
  const ring = { left: x - 4, top: y - 4, width: width + 8, height: height + 8 };
  for (const [side, value] of Object.entries(ring)) marker.style[side] = pixels(value);
  if (marker.parentNode !== holder) holder.append(marker);
  if (reveal) marker.scrollIntoView({ block: "nearest", inline: "nearest" });
  const [heading, ...lines] = tip.split("\n");
  tooltip.replaceChildren(element("strong", {}, heading), lines.join("\n"));
  tooltip.hidden = false;
  const box = marker.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const left = Math.min(box.left + box.width / 2, clientWidth - tooltip.offsetWidth - 8);
  const fitsBelow = box.bottom + 6 + tooltip.offsetHeight < clientHeight;
  tooltip.style.left = pixels(scrollX + Math.max(left, 4));
  tooltip.style.top = pixels(scrollY + (fitsBelow ? box.bottom + 6 : box.top - 6 - tooltip.offsetHeight));
}

// Of marks that the pointer is on, that whose centre is nearest.
function pointAt(holder, event) {
  const origin = holder.querySelector("svg")?.getBoundingClientRect();
  let [nearest, least] = [null, REACH_PIXELS[event.pointerType] ?? REACH_PIXELS.touch];
  for (const mark of marksOf(holder)) {
    const across = Math.abs(event.clientX - origin.x - mark.x - mark.width / 2);
    const down = Math.abs(event.clientY - origin.y - mark.y - mark.height / 2);
    const gap = Math.hypot(Math.max(across - mark.width / 2, 0), Math.max(down - mark.height / 2, 0));
    const distance = gap + Math.hypot(across, down) / 1000;
    if (distance <= least) [nearest, least] = [mark, distance];
  }
  if (nearest) showTip(holder, nearest);
  else hideTip();
}

function enableTips(holder) {
  let at = 0;

  // A bar, its whiskers and its figure share a tip, and are one stop.
  function stepTo(index, options) {
    const stops = [...Map.groupBy(marksOf(holder), ({ tip }) => tip).values()];
    at = Math.max(0, Math.min(index, stops.length - 1));
    if (stops.length) showTip(holder, stops[at][0], options);
  }

  holder.addEventListener("pointermove", (event) => event.pointerType === "mouse" && pointAt(holder, event));
  holder.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && hideTip());
  holder.addEventListener("click", (event) => pointAt(holder, event));
  holder.addEventListener("focus", () => holder.matches(":focus-visible") && stepTo(0, { reveal: true }));
  holder.addEventListener("blur", hideTip);
  holder.addEventListener("keydown", (event) => {
    const index = { Home: 0, End: Infinity }[event.key] ?? at + STEPS.get(event.key);
    if (event.key === "Escape") hideTip();
    if (Number.isNaN(index) || event.altKey || event.metaKey) return;
    event.preventDefault();
    stepTo(index, { reveal: true });
  });
}

addEventListener("click", ({ target }) => target.closest(".chart") || hideTip());
