// Names and tokens come from users' data. They enter the page only through `element`, which makes text nodes of them.

const report = JSON.parse(document.getElementById("report").textContent);
const PAGE_ROWS = 50;
const NONE = "–";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}

const text = (value, kind = "") => element("bdi", { className: `text ${kind}`, title: value }, value);
const note = (...children) => element("p", { className: "note" }, ...children);
const beside = (...children) => element("div", { className: "beside" }, ...children);
const titled = (title, ...children) => element("div", {}, element("h3", {}, title), ...children);
const swatch = (color) => element("i", { className: "swatch", style: `background: ${color}` });

const count = (value) => value.toLocaleString("en-US");

function number(value) {
  if (value == null) return NONE;
  const size = Math.abs(value);
  if (size >= 1e9 || (size && size < 1e-3)) return value.toExponential(2);
  return size >= 1000 ? count(Math.round(value)) : String(Number(value.toPrecision(3)));
}

// Times are so close together, for their size, that their first digits are the same.
const range = ({ min, max }) => [min, max].map(min < max && number(min) === number(max) ? String : number).join(" to ");
const percent = (share) => (share == null ? NONE : `${number(100 * share)}%`);

function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(Math.max(Math.abs(size), 1)) / 3), 4);
  return `${number(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const tableRow = (cells, tag = "td") => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));

// Only one page of rows exists at a time, so a table of any length costs the browser the same.
function table(headings, items, toRow = tableRow) {
  const body = element("tbody");
  const place = element("span");
  const [back, next] = ["Previous", "Next"].map((label) => element("button", {}, label));
  function show(first) {
    const shown = items.slice(first, first + PAGE_ROWS);
    body.replaceChildren(...shown.map((item) => toRow(item)));
    place.textContent = `${count(first + 1)} to ${count(first + shown.length)} of ${count(items.length)}`;
    Object.assign(back, { disabled: !first, onclick: () => show(first - PAGE_ROWS) });
    Object.assign(next, { disabled: first + PAGE_ROWS >= items.length, onclick: () => show(first + PAGE_ROWS) });
  }
  show(0);
  const pager = items.length > PAGE_ROWS && element("div", { className: "controls" }, back, next, place);
  return element("div", {}, element("table", {}, element("thead", {}, tableRow(headings, "th")), body), pager);
}
