// Under `compare`: the result against a tuned axis, with a line for each compared value.

const MOST_BARS = 12; // on a line. More would hide the other lines, and become a band

const tunedAxes = data.axes.filter(
  (axis) => data.comparison && isNumeric(axis) && !data.comparison.axes.includes(axis.name),
);

function setUpRates() {
  if (!data.hasResults || !tunedAxes.length) return;
  const names = tunedAxes.map(({ name }) => name);
  fillSelect($("rates-x"), names, Math.max(names.indexOf(data.comparison.rate), 0));
  $("rates-x").closest(".controls").hidden = names.length < 2;
  $("rates-x").onchange = () => drawChart($("rates"));
  addChart($("rates"), ratesFigure);
}

// The verdict's optimum, between the values tried, or else the best of those.
function optimumStar({ arm, name, color, items: [best] }, x, isFitted) {
  const optimum = isFitted && arm.optimum;
  const bounds = optimum && optimumBounds(comparedKey(best))?.map(x.place);
  return {
    x: [optimum ? x.place(optimum.value) : x.at(best)],
    y: [valueOf(best)],
    mode: "markers",
    marker: {
      color,
      size: 15,
      symbol: optimum && !optimum.inside ? "star-open" : "star",
      line: { color: colour("card"), width: optimum && !optimum.inside ? 2 : 1 },
    },
    error_x: bounds ? errorBars([x.place(optimum.value)], [bounds], false, color) : undefined,
    describe: () => [name, ...(optimum ? optimumText(optimum) : []), ...describe(best)],
    configAt: () => best,
  };
}

function ratesFigure() {
  const axis = tunedAxes[$("rates-x").selectedIndex];
  const evenly = isUneven(axis) && axis.name !== data.comparison.rate;
  const x = settingAxis(axis, evenly);
  const isFitted = hasVerdict() && axis.name === data.comparison.rate;
  const series = comparedSeries(selection.order);
  const lines = series.map(({ items, color }) => scoreLine(winnersAlong(axis, items), x.at, color));
  const isDense = lines.some((line) => line.x.length > MOST_BARS);
  const bands = isDense ? lines.map(barsAsBand) : [];
  for (const line of lines) line.error_y.visible = !isDense;
  const stars = series
    .filter(({ items }) => isScored(items[0]))
    .map((each) => optimumStar(each, x, isFitted));

  const frame = scoreFrame(x.layout, x.at, lines, series);
  const isProjected = data.axes.length > data.comparison.axes.length + 1;
  return {
    traces: [...bands, ...lines, ...stars, ...frame.strips],
    layout: frame.layout,
    key: [
      ...series.map(({ name, color }) => ({ shape: "line", color, text: name })),
      { shape: "star", color: colour("muted"), text: isFitted ? "optimum" : "the best tried" },
      ...partialKey(selection.order),
      ...unscoredKey(frame.kinds),
    ],
    note: sentences(
      isProjected && "Each point is the best config over the other tuned axes.",
      axis.sampled && "Neighbouring samples compete for a point.",
      barsNote(),
      isFitted && optimumNote(),
      frame.note,
    ),
  };
}
