// The table of features: one line each, which opens to its charts.

const ORDERS = {
  "in stored order": () => 0,
  "largest first": (feature) => feature.bytes_a_row,
  "most missing first": (feature) => feature.missing,
  "most non-finite first": (feature) => feature.non_finite,
  "most out of vocabulary first": (feature) => Math.max(0, ...Object.values(feature.out_of_vocabulary ?? {})),
};
const FEATURE_HEADINGS = [
  "Feature", "Type", "Missing", "Non-finite", "Stored range", "Values", "Out of vocabulary", "Bytes a row",
];

const shown = (token) => token || "(empty)";

function glance({ tokens, stored }) {
  if (tokens?.top.length) return tokens.top.slice(0, 3).map(([token]) => text(shown(token), "token"));
  if (tokens) return `${count(tokens.distinct)} distinct`;
  if (!stored) return NONE;
  const tallest = Math.max(...stored.histogram.counts);
  const bar = (each) => element("i", { style: `height: ${each && Math.max(5, (100 * each) / tallest)}%` });
  return element("span", { className: "bars" }, stored.histogram.counts.map(bar));
}

function numbersDetail(title, numbers) {
  if (!numbers) return null;
  const { mean, std, zeros } = numbers;
  const facts = `${range(numbers)}; mean ${number(mean)}, standard deviation ${number(std)}; ${percent(zeros)} zeros`;
  return titled(title, note(facts), histogramChart(numbers.histogram));
}

function featureDetail({ field, read, stored, columns, tokens }) {
  const top = tokens?.top.map(([token, share]) => [text(shown(token)), percent(share)]);
  const parts = beside(
    top?.length > 0 && titled(`Commonest of ${count(tokens.distinct)} sampled tokens`, table(["Token", "Share"], top)),
    numbersDetail("As read", read),
    numbersDetail("As stored", stored),
    columns && titled(
      "Mean and standard deviation by column",
      note(`${count(columns.constant)} of ${count(columns.means.length)} columns are constant in the sample`),
      columnChart(columns),
    ),
  );
  const origin = field == null ? note("Computed, with no one field behind it") : note("From the field ", text(field));
  return element("tr", { className: "detail" }, element("td", { colSpan: FEATURE_HEADINGS.length }, origin, parts));
}

function featureRow(feature) {
  const { stored, non_finite } = feature;
  const unknown = Object.entries(feature.out_of_vocabulary ?? {});
  const name = element("button", { className: "name" }, text(feature.name));
  const row = tableRow([
    name,
    feature.type.replace("batch, ", "").replace("[batch]", ""),
    percent(feature.missing),
    element("span", { className: non_finite ? "warning" : "" }, percent(non_finite)),
    stored ? range(stored) : NONE,
    glance(feature),
    unknown.map(([split, share]) => `${split} ${percent(share)}`).join(", ") || NONE,
    number(feature.bytes_a_row),
  ]);
  name.onclick = () =>
    row.nextSibling?.className === "detail" ? row.nextSibling.remove() : row.after(featureDetail(feature));
  return row;
}

function featureTable(features) {
  const search = element("input", { type: "search", placeholder: "Find a feature", oninput: fill });
  const order = element("select", { onchange: fill }, Object.keys(ORDERS).map((name) => element("option", {}, name)));
  const holder = element("div");
  function fill() {
    const size = ORDERS[order.value];
    const found = features.filter(({ name }) => name.toLowerCase().includes(search.value.toLowerCase()));
    holder.replaceChildren(table(FEATURE_HEADINGS, found.sort((a, b) => (size(b) ?? 0) - (size(a) ?? 0)), featureRow));
  }
  fill();
  return [element("div", { className: "controls" }, search, order), holder];
}
