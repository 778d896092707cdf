// The charts, drawn by BokehJS.

const COLORS = [
  "#2f6db5", "#e08a1e", "#3a9a5b", "#c8463d", "#8461b8", "#8a6142", "#d267ad",
  "#6b7480", "#a3a52a", "#24a7b8", "#173a66", "#8f4d00", "#7fb3e8",
];
const FATES = { written: COLORS[0], sampled_out: "#a9c6e8", filtered: "#9aa3ad", rejected: COLORS[3] };
if (report.rows.pending) FATES.pending = COLORS[1];
if (report.rows.unlabelled) FATES.unlabelled = COLORS[4];
if (report.rows.merged) FATES.merged = COLORS[2];
if (report.rows.duplicates) FATES.duplicates = COLORS[5];
const color = (index) => COLORS[index % COLORS.length];

function chart(options, draw) {
  const defaults = { height: 200, sizing_mode: "stretch_width", tools: [], toolbar_location: null };
  const figure = Bokeh.Plotting.figure({ ...defaults, outline_line_color: null, ...options });
  for (const axis of [figure.xaxis, figure.yaxis]) {
    Object.assign(axis, { minor_tick_line_color: null, axis_label_text_font_style: "normal" });
  }
  draw(figure);
  const holder = element("div", { className: "chart", style: `min-height: ${figure.height}px` });
  queueMicrotask(() => Bokeh.Plotting.show(figure, holder)); // By then the caller has put it in the page.
  return holder;
}

// Bokeh reads a label between dollar signs or `\(` and `\)` as TeX; a zero-width space in front keeps it text.
const plain = (label) => `\u200b${label.slice(-32)}`;

function labelTicks(axis, labels) {
  axis.ticker = new Bokeh.FixedTicker({ ticks: labels.map(([place]) => place) });
  axis.major_label_overrides = new Map(labels.map(([place, label]) => [place, plain(label)]));
}

function periodChart(periods) {
  const every = Math.ceil(periods.length / 8);
  return chart({ y_axis_label: "rows" }, (figure) => {
    let bottom = periods.map(() => 0);
    for (const [fate, fill] of Object.entries(FATES)) {
      const top = periods.map(([, rows], index) => bottom[index] + rows[fate]);
      figure.vbar({ x: [...periods.keys()], width: 0.85, bottom, top, fill_color: fill, line_color: null });
      bottom = top;
    }
    labelTicks(figure.xaxis, periods.map(([name], index) => [index, name]).filter(([index]) => index % every === 0));
    figure.yaxis.formatter = new Bokeh.NumeralTickFormatter({ format: "0.[0]a" });
    figure.xgrid.visible = false;
  });
}

const DURATIONS = [
  [1 / 3600, "1 s"], [1 / 360, "10 s"], [1 / 60, "1 min"], [1 / 6, "10 min"], [1, "1 h"], [6, "6 h"],
  [24, "1 day"], [168, "1 week"],
];

function delayChart({ hours, within, window_hours }, colorOf) {
  const options = { height: 300, x_axis_type: "log", y_range: [0, 1.02] };
  const labels = { x_axis_label: "time since serving", y_axis_label: "positives within it" };
  return chart({ ...options, ...labels, x_range: [hours[0], hours.at(-1)] }, (figure) => {
    const late = COLORS[3];
    figure.quad({ left: [window_hours], right: [hours.at(-1)], bottom: [0], top: [1.02], color: late, alpha: 0.07 });
    for (const [task, counts] of Object.entries(within)) {
      const y = hours.map((_, index) => counts[index] / counts.at(-1));
      figure.line({ x: hours, y, line_color: colorOf(task), line_width: 1.5 });
    }
    figure.line({ x: [window_hours, window_hours], y: [0, 1.02], line_color: late, line_dash: "dashed" });
    const lettering = { text_color: late, text_font_size: "13px" };
    const words = ` window: ${number(window_hours)} h`;
    figure.add_layout(new Bokeh.Label({ x: window_hours, y: 0.04, text: words, ...lettering }));
    labelTicks(figure.xaxis, DURATIONS);
    figure.xgrid.ticker = new Bokeh.FixedTicker({ ticks: DURATIONS.map(([place]) => place) });
    figure.yaxis.formatter = new Bokeh.NumeralTickFormatter({ format: "0%" });
  });
}

function histogramChart({ low, high, counts }) {
  const total = counts.reduce((sum, each) => sum + each);
  const [start, span] = high > low ? [low, high - low] : [low - 0.5, 1];
  const edge = (index) => start + (span * index) / counts.length;
  return chart({}, (figure) => {
    const [left, right] = [0, 1].map((side) => counts.map((_, index) => edge(index + side)));
    const top = counts.map((each) => each / total);
    figure.quad({ left, right, bottom: 0, top, fill_color: COLORS[0], line_color: "white" });
    figure.yaxis.formatter = new Bokeh.NumeralTickFormatter({ format: "0%" });
  });
}

function columnChart({ means, stds }) {
  const x = [...means.keys()];
  return chart({ x_axis_label: "column", tools: ["xbox_zoom", "reset"], toolbar_location: "right" }, (figure) => {
    figure.toolbar.logo = null;
    const [y0, y1] = [-1, 1].map((sign) => means.map((mean, index) => mean + sign * stds[index]));
    figure.segment({ x0: x, x1: x, y0, y1, line_color: FATES.sampled_out });
    figure.scatter({ x, y: means, size: 2.5, fill_color: COLORS[0], line_color: null });
  });
}

function stageChart(seconds) {
  const stages = Object.entries(seconds).reverse();
  return chart({ height: 60 + 24 * stages.length, x_axis_label: "seconds" }, (figure) => {
    figure.hbar({ y: [...stages.keys()], right: stages.map(([, time]) => time), height: 0.7, color: COLORS[0] });
    labelTicks(figure.yaxis, stages.map(([name, time], index) => [index, `${name}: ${number(time)} s`]));
    figure.ygrid.visible = false;
  });
}
