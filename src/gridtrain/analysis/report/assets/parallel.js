// A line through every axis for each config that passes the table's filter.
// Plotly's own parallel coordinates need WebGL and do not export as vectors, so these are plain lines.

const MOST_LINES = 400;

function drawParallel(matching) {
  $("parallel-section").hidden =
    !data.axes.length || !data.results[0]?.mean.some((mean) => mean !== null);
  if ($("parallel-section").hidden) return;
  const result = chosenResult();
  const scale = resultScale(result, result.mean);
  const lost = result.sign > 0 ? 1.1 : -0.1; // beyond the worst result
  const drawable = matching.filter((config) => result.mean[config] !== null || hasDiverged(config));
  const shown = thin(drawable, MOST_LINES);
  const rails = [
    ...data.axes.map(rail),
    {
      name: result.name,
      at: (config) => (hasDiverged(config) ? lost : scale.at(result.mean[config])),
      marks: scale.ticks.tickvals.map((at, index) => [at, scale.ticks.ticktext[index]]),
    },
  ];
  if (shown.some(hasDiverged)) rails.at(-1).marks.push([lost, "diverged"]);

  // One trace for each colour, with gaps between its lines: hundreds of traces would be slow.
  const bundle = (items, line, opacity) => ({
    x: items.flatMap(() => [...rails.keys(), null]),
    y: items.flatMap((config) => [...rails.map(({ at }) => at(config)), null]),
    hovertext: items.flatMap((config) => Array(rails.length + 1).fill(hoverText(config, result))),
    mode: "lines",
    line: { width: shown.length > 100 ? 1 : 1.6, ...line },
    opacity,
  });
  const measured = shown.filter((config) => !hasDiverged(config));
  const shadeOf = (config) => Math.round(scale.merit(result.mean[config]) * (VIRIDIS.length - 1));
  // The darkest shades would vanish on a dark page.
  const darkest = document.documentElement.dataset.theme === "dark" ? 2 : 0;
  const traces = [
    bundle(shown.filter(hasDiverged), { color: colour("muted"), dash: "dot" }, 0.5),
    ...VIRIDIS.map((_, index) =>
      bundle(
        measured.filter((config) => shadeOf(config) === index),
        { color: VIRIDIS[Math.max(index, darkest)] },
        0.85,
      ),
    ),
    bundle(
      measured.filter((config) => config === 0),
      { color: colour("alert"), width: 3 },
      1,
    ),
  ];
  const last = rails.length - 1;
  const annotations = rails.flatMap(({ marks }, x) =>
    marks.map(([y, text]) => ({
      x,
      y,
      text: plain(text, 22),
      showarrow: false,
      xanchor: x === last ? "left" : "right",
      xshift: x === last ? 4 : -4,
      bgcolor: `${colour("card")}d9`,
      font: { size: 11, color: colour("muted") },
    })),
  );
  draw(
    $("parallel"),
    traces.filter((trace) => trace.x.length),
    {
      annotations,
      xaxis: {
        tickvals: [...rails.keys()],
        ticktext: rails.map(({ name }) => plain(name, 28)),
        tickfont: { size: 12 },
        range: [-0.13 * last, 1.09 * last],
        side: "top",
        gridcolor: colour("muted"),
        showline: false,
        fixedrange: true,
      },
      yaxis: {
        visible: false,
        range: [Math.min(lost, 0) - 0.05, Math.max(lost, 1) + 0.05],
        fixedrange: true,
      },
      margin: { l: 10, r: 10, t: 30, b: 10 },
    },
  );
  const sampled =
    shown.length < drawable.length ? ` ${shown.length} of ${drawable.length} are drawn.` : "";
  $("parallel-note").textContent =
    `A line for each config that passes the filter below, from purple (worst) to yellow, with the best drawn thick.${sampled}`;
}

function rail(axis) {
  if (axis.sampled) {
    const scale = axis.log ? Math.log : (value) => value;
    const [low, high] = extent(axis.numbers);
    const place = (value) =>
      high > low ? (scale(value) - scale(low)) / (scale(high) - scale(low)) : 0.5;
    const ticks = high > low ? roundTicks(low, high, axis.log) : [low];
    return {
      name: axis.name,
      at: (config) => place(axis.numbers[axis.at[config]]),
      marks: ticks.map((tick) => [place(tick), format(tick)]),
    };
  }
  const count = axis.labels.length;
  const place = (index) => (count > 1 ? index / (count - 1) : 0.5);
  const marks = levelMarks(axis).map(([index, text]) => [place(index), text]);
  // Fanned out a little by rank, or the lines of a grid would hide one another.
  const fan = (config) => (config / configs.length - 0.5) * Math.min(0.06, 0.4 / count);
  return { name: axis.name, at: (config) => place(axis.at[config]) + fan(config), marks };
}
