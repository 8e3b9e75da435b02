// Configs as points. Those with no comparable score stay off the scale, in strips below it.

const SAMPLE_BINS = 10;
const DEEPEST = 10; // on a log scale, a bar this many times below the lowest score leaves the chart
const UNSCORED = {
  "no value": { symbol: "line-ew", shape: "thin", ink: "muted", text: "finished with no value" },
  stopped: {
    symbol: "square-open",
    shape: "square",
    ink: "muted",
    text: "stopped early by the search",
  },
  unfinished: { symbol: "diamond-open", shape: "diamond", ink: "muted", text: "pending or failed" },
  diverged: { symbol: "x-thin", shape: "cross", ink: "alert", text: "diverged" },
};

function pointsOf(items, x, y) {
  return {
    x: items.map(x),
    y: items.map(y),
    mode: "markers",
    describe: ({ pointNumber }) => describe(items[pointNumber]),
    configAt: ({ pointNumber }) => items[pointNumber],
  };
}

function unscoredKinds(items) {
  const present = new Set(items.map(kindOf));
  return KINDS.filter((kind) => kind in UNSCORED && present.has(kind));
}

function unscoredMarker(kind, size, color = colour(UNSCORED[kind].ink)) {
  return { symbol: UNSCORED[kind].symbol, size, color, line: { color, width: 1.5 } };
}

const unscoredKey = (kinds) =>
  kinds.map((kind) => ({ ...UNSCORED[kind], color: colour(UNSCORED[kind].ink) }));

const partialKey = (items) =>
  items.some(isPartial)
    ? [{ shape: "ring", color: colour("muted"), text: `some ${data.replicate}s have no value` }]
    : [];

// The first of these configs at each value of an axis, in the axis's order.
function winnersAlong(axis, items) {
  // No two samples share a value, so neighbouring values compete instead.
  const width = axis.sampled ? Math.max(axis.labels.length / SAMPLE_BINS, 3) : 1;
  const winners = firstOfEach(items, (config) => Math.floor(axis.at[config] / width));
  return winners.sort((a, b) => axis.at[a] - axis.at[b]);
}

// Plotly's error bars from each value to its [low, high], which may be null or have an open end.
function errorBars(values, bounds, log, color) {
  const reach = (end) =>
    values.map((value, i) => (bounds[i]?.[end] == null ? null : Math.abs(bounds[i][end] - value)));
  // A log scale has no zero, so a bar that reaches it ends far below the chart instead.
  const below = reach(0).map((gap, i) => (log && gap >= values[i] ? values[i] * (1 - 1e-9) : gap));
  const width = values.length > 30 ? 0 : 3;
  return { array: reach(1), arrayminus: below, color, thickness: 1.2, width };
}

// The area between `low` and `high`, over each stretch of their indices.
function band(stretches, x, low, high, color, opacity) {
  const around = (out, back) =>
    stretches.flatMap((part) => [
      ...part.map((i) => out[i]),
      ...part.map((i) => back[i]).reverse(),
      null,
    ]);
  const fill = { mode: "none", fill: "toself", fillcolor: color, opacity };
  return { x: around(x, x), y: around(high, low), ...fill };
}

function barsAsBand({ x, y, error_y: { array, arrayminus, color } }) {
  const stretches = [];
  y.forEach((value, i) => {
    if (value === null || array[i] === null) return;
    if (stretches.at(-1)?.at(-1) === i - 1) stretches.at(-1).push(i);
    else stretches.push([i]);
  });
  const [low, high] = [y.map((mid, i) => mid - arrayminus[i]), y.map((mid, i) => mid + array[i])];
  return band(stretches, x, low, high, color, 0.1);
}

// A line through these configs' scores, broken where one has none.
function scoreLine(items, x, color, { joined = true, value = valueOf, bounds = spreadOf } = {}) {
  const score = (config) => (isScored(config) ? value(config) : null);
  const log = $("result-log").checked;
  return {
    ...pointsOf(items, x, score),
    mode: joined ? "lines+markers" : "markers",
    line: { color, width: 2 },
    marker: {
      color,
      size: items.length > 30 ? 4 : 7,
      symbol: items.map((config) => (isPartial(config) ? "circle-open" : "circle")),
    },
    error_y: errorBars(
      items.map(score),
      items.map((config) => bounds(config)),
      log,
      color,
    ),
  };
}

function barsNote() {
  const { spread } = selection.result;
  return spread && `Points are the ${data.aggregate} over ${data.replicate}s, with ${spread}.`;
}

// The axes for traces of scores, and the strips for each series' `items` that have none.
function scoreFrame(xaxis, x, traces, series) {
  const scores = traces.flatMap(({ y }) => y).filter((value) => value !== null);
  const ends = traces.flatMap(({ y, error_y: bars }) =>
    bars
      ? y.flatMap((value, i) =>
          value === null ? [] : [value - bars.arrayminus[i], value + bars.array[i]],
        )
      : [],
  );
  const kinds = unscoredKinds(series.flatMap(({ items }) => items));
  const log = $("result-log").checked;
  const [[low, highest], high] = [extent(scores), ceilingOf(scores)];
  const isCut = highest > high && high > low;
  const isDeep = log && extent(ends)[0] < low / DEEPEST;
  const inView = isCut ? [low, high] : extent([low, high, ...ends]);
  if (isDeep) inView[0] = low / 3;
  const yaxis = valueAxis(selection.result.name, inView, log);
  if (isCut || isDeep) {
    const [bottom, top] = inView.map(log ? Math.log10 : (value) => value);
    yaxis.range = [bottom - 0.06 * (top - bottom), top + 0.06 * (top - bottom)];
  }
  const note = sentences(
    isCut && "Scores that blew up lie above the top.",
    isDeep && "Some ranges go on below the chart.",
  );
  if (!kinds.length) return { strips: [], kinds, note, layout: { xaxis, yaxis } };

  const strips = series.flatMap(({ items, color }, index) =>
    kinds.map((kind, row) => {
      const own = thin(
        firstOfEach(
          items.filter((config) => kindOf(config) === kind),
          x,
        ),
        200,
      );
      const shift = series.length > 1 ? 0.6 * (index / (series.length - 1) - 0.5) : 0;
      return {
        ...pointsOf(own, x, () => row + shift),
        yaxis: "y2",
        marker: unscoredMarker(kind, 6, color),
      };
    }),
  );
  const height = 0.085 * kinds.length;
  const yaxis2 = {
    domain: [0, height],
    range: [kinds.length - 0.4, -0.6],
    tickvals: [...kinds.keys()],
    ticktext: kinds,
    showgrid: false,
    showline: false,
    fixedrange: true,
  };
  const band = { type: "rect", xref: "paper", yref: "paper", x0: 0, x1: 1, y0: 0, y1: height };
  const layout = {
    xaxis: { ...xaxis, anchor: "y2" },
    yaxis: { ...yaxis, domain: [height + 0.03, 1] },
    yaxis2,
    shapes: [{ ...band, fillcolor: colour("page"), line: { width: 0 }, layer: "below" }],
  };
  return { strips, kinds, note, layout };
}
