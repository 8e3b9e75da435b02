// Training and validation curves of the best configs, or of those that the reader has ticked.

const SPLITS = { val: "solid", train: "dot", test: "dash" };
const SPLIT_PREFIX = /^(train|val|test)_/;
const MOST_UNASKED = 8;
const familyOf = (metric) => metric.replace(SPLIT_PREFIX, "");
const families = [...new Set(data.curves.metrics.map(({ name }) => familyOf(name)))];
const curveIndex = new Map(data.curves.configs.map((config, index) => [config, index]));
const plotted = new Map(); // config → the index of its colour
let hasTicked = false;

// One evaluation makes no curve. A schedule is drawn for the ticked rows, so it needs them.
const showsCurves =
  Boolean(data.schedule) || data.curves.starts.some((start, i, all) => all[i + 1] - start > 1);

// Ordered arms keep the shades that they have in the other charts, until other curves join them.
const curveColour = (config) =>
  armsAreOrdered && !hasTicked ? armColour(config) : lineColour(plotted.get(config));

// One config's part of a list that holds all curves end to end.
function curveOf(config, list) {
  const { starts } = data.curves;
  return list.slice(starts[curveIndex.get(config)], starts[curveIndex.get(config) + 1]);
}

const hasCurve = (config) =>
  showsCurves && curveIndex.has(config) && curveOf(config, data.curves.steps).length > 0;
const chosenMetrics = () =>
  data.curves.metrics.filter(
    ({ name }) => familyOf(name) === families[$("curves-metric").selectedIndex],
  );

function togglePlotted(config) {
  if (!hasCurve(config)) return;
  hasTicked = true;
  if (!plotted.delete(config)) {
    const taken = new Set(plotted.values());
    let free = 0;
    while (taken.has(free)) free++;
    plotted.set(config, free);
  }
  for (const target of [$("curves"), ...$("schedule").children]) drawChart(target);
  const tick = document.querySelector(`[aria-label="Plot config ${config + 1}"]`);
  if (tick) tick.checked = plotted.has(config);
}

// Until the reader ticks a row: the best of each compared value, or else three leaders. The top
// three are often one curve three times, so those that differ on the longest axis come first.
function followSelection() {
  if (hasTicked) return;
  const [longest] = [...data.axes].sort((a, b) => b.labels.length - a.labels.length);
  const isSound = (config) => hasCurve(config) && !hasBlownUp(config);
  const held = selection.order.filter(isSound);
  const varied = firstOfEach(held.filter(isScored), (config) => longest?.at[config]);
  const leaders = data.comparison
    ? firstOfEach(selection.order, comparedKey).filter(isSound)
    : [...new Set([...varied, ...held])];
  plotted.clear();
  leaders.slice(0, data.comparison ? MOST_UNASKED : 3).forEach((config, index) => {
    plotted.set(config, data.comparison && !armsAreOrdered ? comparedKey(config) : index);
  });
}

function plottedValues() {
  return [...plotted.keys()].flatMap((config) =>
    chosenMetrics().flatMap(({ low, high, values }) =>
      (low ? [low, high] : [values]).flatMap((list) => curveOf(config, list)),
    ),
  );
}

function chooseCurveMetric(metric) {
  if (metric) $("curves-metric").selectedIndex = families.indexOf(familyOf(metric));
  $("curves-log").checked = wantsLog(plottedValues()) && !/acc/.test($("curves-metric").value);
}

function setUpCurves() {
  if (!showsCurves || !data.curves.steps.length) return;
  fillSelect($("curves-metric"), families);
  $("curves-log").onchange = () => drawChart($("curves"));
  $("curves-metric").onchange = () => {
    chooseCurveMetric();
    drawChart($("curves"));
  };
  addChart($("curves"), curvesFigure);
}

// A line for each stretch with the same number of seeds: a step from one to the next would show
// a change that no seed made.
function curveTraces(config, metric, color, dash) {
  const [steps, values, counts] = [data.curves.steps, metric.values, metric.counts].map((list) =>
    curveOf(config, list),
  );
  const stretches = [];
  steps.forEach((_, i) => {
    if (values[i] === null) return;
    if (counts[stretches.at(-1)?.[0]] === counts[i]) stretches.at(-1).push(i);
    else stretches.push([i]);
  });
  // Each stretch's values, with gaps between them.
  const laid = (parts, list) => parts.flatMap((part) => [...part.map((i) => list[i]), null]);
  const isWhole = (part) => counts[part[0]] === data.seeds[config];
  const line = (parts, opacity, width) => {
    const places = laid(parts, [...steps.keys()]);
    const alone = new Set(parts.filter((part) => part.length === 1).flat());
    return {
      x: laid(parts, steps),
      y: laid(parts, values),
      mode: alone.size ? "lines+markers" : "lines",
      marker: { size: places.map((i) => (alone.has(i) ? 5 : 0)), opacity: 1, line: { width: 0 } },
      line: { color, dash, width },
      opacity,
      describe: ({ pointNumber }) => {
        const i = places[pointNumber];
        return [
          `#${config + 1} ${metric.name} ${format(values[i])}`,
          `step ${whole(steps[i])}, from ${counts[i]} of ${replicates(data.seeds[config])}`,
          ...shortfallsOf(config),
        ];
      },
    };
  };
  const fewer = stretches.filter((part) => !isWhole(part));
  const lines = [
    line(stretches.filter(isWhole), 1, dash === "solid" ? 2 : 1.5),
    line(fewer, 0.6, 1),
  ];
  const bands = [];
  if (metric.low) {
    const [low, high] = [metric.low, metric.high].map((list) => curveOf(config, list));
    bands.push(band(stretches, steps, low, high, color, dash === "solid" ? 0.2 : 0.1));
  }
  return { lines, bands, hasFewer: fewer.length > 0 };
}

function curvesFigure() {
  const metrics = chosenMetrics();
  const dashOf = ({ name }) =>
    (metrics.length > 1 && SPLITS[name.match(SPLIT_PREFIX)?.[1]]) || "solid";
  const drawn = [...plotted.keys()]
    .reverse()
    .flatMap((config) =>
      metrics.map((metric) => curveTraces(config, metric, curveColour(config), dashOf(metric))),
    );
  const hasFewer = drawn.some((curve) => curve.hasFewer);
  const key = [...plotted.keys()].map((config) => {
    const shortfalls = shortfallsOf(config).join("; ");
    const name = titleOf(config) || (data.schedule ? "the winners" : "the only config");
    const text = sentences(name, shortfalls && `(${shortfalls})`);
    return { shape: "line", color: curveColour(config), text };
  });
  const grey = (shape, text) => ({ shape, color: colour("muted"), text });
  key.push(...metrics.map((metric) => grey(dashOf(metric).replace("solid", "line"), metric.name)));
  if (hasFewer) key.push(grey("thin", `fewer ${data.replicate}s`));

  const log = $("curves-log").checked;
  const values = plottedValues().filter((value) => !log || value > 0);
  return {
    traces: [...drawn.flatMap(({ bands }) => bands), ...drawn.flatMap(({ lines }) => lines)],
    layout: {
      xaxis: { title: { text: "step" } },
      yaxis: valueAxis(families[$("curves-metric").selectedIndex], values, log),
    },
    key,
    note: sentences(
      isRepeated && `Lines are the ${data.aggregate} over ${data.replicate}s, and bands span them.`,
      hasFewer &&
        `A line breaks where a ${data.replicate} stopped or diverged, and goes on thin with those that are left.`,
      data.schedule &&
        "A winner's curve follows its weights back through the members that held them.",
      selection.best !== undefined &&
        !curveIndex.has(selection.best) &&
        "The page holds no curve of the best config here; history.csv does.",
      !hasTicked &&
        data.comparison?.arms.length > MOST_UNASKED &&
        `These are the bests of the first ${MOST_UNASKED} compared values.`,
      data.axes.length &&
        "Tick a row of the table, or click a config in a chart, to add its curve.",
    ),
    ignoresToolbar: hasTicked,
  };
}
