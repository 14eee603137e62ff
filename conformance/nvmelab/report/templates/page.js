"use strict";
// An item is a row or a failure. A group is hidden when all of its items are.
const MOST_OPENED = 200;
const form = document.getElementById("filters");
const shown = document.getElementById("shown");
const expand = document.getElementById("expand");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
let items;
let opened = [];
let openedToPrint = [];
let timer;

function index(element) {
  const groups = [];
  for (let up = element; (up = up.parentElement.closest("[data-group]")); ) groups.push(up);
  const text = [
    element.textContent,
    ...all("[title]", element).map((each) => each.title),
    ...groups.map((group) => group.dataset.words),
  ];
  const cells = all("[data-outcome]", element);
  return {
    element,
    groups,
    row: element.dataset.row,
    text: text.join(" ").toLowerCase(),
    results: (cells.length ? cells : [element]).map((cell) => ({
      kernel: "none",
      ...element.dataset,
      ...cell.dataset,
    })),
  };
}

function openAll(sections) {
  const closed = sections.filter((section) => !section.open);
  for (const section of closed) section.open = true;
  return closed;
}

function closeAll(sections) {
  for (const section of sections) section.open = false;
}

function filter() {
  items ??= all("[data-item]").map(index);
  const words = form.elements.words.value.toLowerCase().split(/\s+/).filter(Boolean);
  const choices = all("select", form).filter((select) => select.value);
  const wanted = choices.map((select) => [select.name, select.value]);
  const active = words.length + choices.length > 0;
  const groups = new Set();
  // A row stands in each section that it cites, and is counted once.
  const rows = new Set();
  for (const item of items) {
    const match =
      words.every((word) => item.text.includes(word)) &&
      item.results.some((result) => wanted.every(([name, value]) => result[name] === value));
    item.element.toggleAttribute("hidden", !match);
    if (match) item.groups.forEach((group) => groups.add(group));
    if (match && item.row) rows.add(item.row);
  }
  for (const group of all("[data-group]")) group.hidden = active && !groups.has(group);
  closeAll(opened);
  const few = active && rows.size <= MOST_OPENED;
  opened = few ? openAll([...groups].filter((group) => group.matches("details"))) : [];
  const total = new Set(items.map((item) => item.row).filter(Boolean)).size;
  const terms = [...words, ...choices.map((select) => select.value)].join(", ");
  shown.value = active ? `${rows.size} of ${total} cases match: ${terms}` : "";
}

function clear() {
  form.reset();
  clearTimeout(timer);
  filter();
}

function filterSoon() {
  clearTimeout(timer);
  timer = setTimeout(filter, 100);
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.closest("[hidden]")) clear();
  for (let up = target; (up = up?.closest("details")); up = up.parentElement) up.open = true;
}

function follow(link) {
  if (link?.dataset.choose && form.elements.feature) {
    form.reset();
    form.elements.feature.value = link.dataset.choose;
    filter();
  }
  reveal(link?.hash ?? "");
}

form.hidden = false;
form.addEventListener("input", filterSoon);
form.addEventListener("reset", filterSoon);
form.addEventListener("submit", (event) => event.preventDefault());
expand.addEventListener("click", () => {
  const opening = expand.textContent === "Expand all";
  (opening ? openAll : closeAll)(all("details"));
  opened = [];
  expand.textContent = opening ? "Collapse all" : "Expand all";
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    form.elements.words.focus();
  } else if (event.key === "Escape" && form.contains(event.target)) {
    clear();
  }
});
document.addEventListener("click", (event) => follow(event.target.closest("a")));
addEventListener("beforeprint", () => (openedToPrint = openAll(all(".printed"))));
addEventListener("afterprint", () => closeAll(openedToPrint));
reveal(location.hash);
