// Puts the page together.

function enableChoice(choice) {
  const { label } = choice.dataset;
  const menu = choice.querySelector(":scope > label select");
  const options = [...choice.querySelectorAll(":scope > .option")];
  menu.onchange = () => setView(`menu.${label}`, options[menu.selectedIndex].dataset.name);
  followView(() => {
    const chosen = options.findIndex((option) => option.dataset.name === menuValue(label));
    menu.selectedIndex = Math.max(chosen, 0);
    options.forEach((option, index) => (option.hidden = index !== menu.selectedIndex));
  });
}

function goToSection(id) {
  const section = document.getElementById(id);
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}

function enableLinks() {
  for (const link of document.querySelectorAll("a[href^='#']")) {
    const id = link.getAttribute("href").slice(1);
    link.onclick = () => goToSection(id);
    followView(() => link.setAttribute("href", addressOf(id)));
  }
  addEventListener("hashchange", () => {
    readAddress();
    dispatchEvent(new Event("view"));
    goToSection(place);
  });
}

// It names the words, and each menu that holds rows back.
function enableFilterNotice(tables) {
  const notice = document.getElementById("filtered");
  notice.querySelector("button").onclick = clearFilters;
  followView(() => {
    const narrowed = tables.flatMap(({ columns }) => columns.filter((column) => chosenPlace(column) >= 0));
    const menus = new Set(narrowed.map(({ title }) => `${title}: ${menuValue(title)}`));
    const text = [settings.get("filter")?.trim(), ...menus].filter(Boolean).join("; ");
    notice.hidden = !text;
    notice.querySelector("strong").textContent = text;
  });
}

const tables = [...document.querySelectorAll("[data-table]")].map(buildTable);
document.querySelectorAll(".choice").forEach(enableChoice);
for (const holder of document.querySelectorAll(".chart")) {
  enableTips(holder);
  for (const button of holder.closest("figure").querySelectorAll("[data-save]")) {
    button.onclick = () => saveImage(holder, button.dataset.save);
  }
}
enableLinks();
enableFilterNotice(tables);
enablePrinting(tables);
dark.addEventListener("change", drawCharts);
addEventListener("resize", drawCharts);
followView(drawCharts);
goToSection(place);
